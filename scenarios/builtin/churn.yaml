name: churn
about: Makes and destroys connections, with traffic on every new QP, and checks that nothing leaks.
risk: load
suites: [nightly, demo]
params:
  cycles: 50
  qps: 4
  transport: rc
  srq: false
  size: 64
  iters: 1
steps:
  - repeat:
      times: $cycles
      steps:
        - connect: {transport: $transport, srq: $srq, qps: $qps}
        - traffic: {op: send, pattern: pingpong, size: $size, iters: $iters}
        - disconnect: {}
