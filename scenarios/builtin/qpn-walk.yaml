name: qpn-walk
about: Walks through QP numbers with traffic on each, and reports which of their bits it covered.
risk: disruptive
suites: [incidents]
params:
  cycles: 8
  qps: 64
steps:
  - repeat:
      times: $cycles
      steps:
        - connect: {transport: rc, srq: true, qps: $qps}
        - traffic: {op: send, pattern: pingpong, size: 1, iters: 1}
        - disconnect: {}
