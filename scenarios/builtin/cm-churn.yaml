name: cm-churn
about: The same as churn, through librdmacm as Lustre and NVMe-oF connect.
risk: load
suites: [nightly]
params:
  cycles: 10
  qps: 8
steps:
  - repeat:
      times: $cycles
      steps:
        - connect: {via: cm, qps: $qps}
        - traffic: {op: send, pattern: pingpong, size: 64, iters: 1}
        - disconnect: {}
