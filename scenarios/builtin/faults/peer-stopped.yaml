name: peer-stopped
about: The peer's process is stopped, so its adapter answers and nobody posts receives.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, rnr_retry: 3}
  - fault: {kind: stop, side: b}
  - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_RNR_RETRY_EXC_ERR, b: none}
