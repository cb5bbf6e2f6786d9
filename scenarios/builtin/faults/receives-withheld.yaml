name: receives-withheld
about: The peer posts no receive.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, rnr_retry: 3}
  - fault: {kind: withhold-receives, side: b}
  - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_RNR_RETRY_EXC_ERR, b: none}
