name: peer-address-removed
about: The peer loses its IP address.
risk: disruptive
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - repeat:
      steps:
        - fault: {kind: remove-address, side: b}
        - traffic: {op: write, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: IBV_EVENT_GID_CHANGE}
