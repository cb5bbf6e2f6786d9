name: remote-out-of-bounds
about: Reads fall outside the peer's region.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: remote-bounds, side: a}
  - traffic: {op: read, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_REM_ACCESS_ERR, b: IBV_EVENT_QP_ACCESS_ERR, quirk: remote-access}
