name: cm-churn-peer-killed
about: Connections come and go through librdmacm, and then the peer is killed.
suites: [faults]
control: {}
steps:
  - repeat:
      times: 3
      steps:
        - connect: {via: cm, qps: 4}
        - traffic: {op: send, pattern: pingpong, size: 64, iters: 1}
        - disconnect: {}
  - connect: {via: cm, retry_cnt: 2}
  - fault: {kind: kill, side: b}
  - traffic: {op: read, pattern: stream, size: 4K, iters: 4}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: none}
