name: pingpong
about: One message at a time, there and back, with every payload checked.
suites: [smoke]
params:
  transport: rc
  srq: false
  size: 64
  iters: 100
  qps: 1
  wait: adaptive
steps:
  - connect: {transport: $transport, srq: $srq, qps: $qps}
  - traffic: {op: send, pattern: pingpong, size: $size, iters: $iters, wait: $wait}
  - disconnect: {}
