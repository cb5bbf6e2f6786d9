name: psn-ahead
about: The sender's first sequence number is ahead of the peer's.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: wrong-psn, side: a, offset: 100}
  - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: none}
