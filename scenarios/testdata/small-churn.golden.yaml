# Resolved with cycles=10
name: small-churn
about: Every new set of queue pairs carries traffic before it is destroyed.
steps:
  - repeat:
      times: 10
      steps:
        - connect: {transport: rc, qps: 16, srq: true}
        - traffic: {op: send, pattern: pingpong, size: 100, iters: 2}
        - disconnect: {}
