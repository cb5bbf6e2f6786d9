name: mr-without-access
about: The peer's region allows no remote access.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: mr-no-access, side: b}
  - traffic: {op: write, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_REM_ACCESS_ERR, b: IBV_EVENT_QP_ACCESS_ERR, quirk: remote-access}
