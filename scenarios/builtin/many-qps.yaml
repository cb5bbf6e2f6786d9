# Every QP posts at once, so the timeout allows for a long queue.
name: many-qps
about: Checked traffic on thousands of QPs at once.
risk: load
params:
  qps: 10000
  threads: 1
  srq: false
  op: send
  size: 64
  iters: 2
  timeout: 20
steps:
  - connect: {transport: rc, qps: $qps, threads: $threads, srq: $srq, timeout: $timeout}
  - traffic: {op: $op, pattern: stream, size: $size, iters: $iters}
  - disconnect: {}
