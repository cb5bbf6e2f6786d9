name: peer-link-down
about: The peer's link goes down.
risk: disruptive
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - repeat:
      steps:
        - fault: {kind: link-down, side: b}
        - traffic: {op: write, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: IBV_EVENT_PORT_ERR}
