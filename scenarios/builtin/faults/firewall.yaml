name: firewall
about: The peer's packet filter drops RoCE.
risk: disruptive
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: filter, side: b}
  - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: none}
