name: bad-rkey
about: Writes carry a wrong rkey.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: bad-rkey, side: a}
  - traffic: {op: write, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_REM_ACCESS_ERR, b: IBV_EVENT_QP_ACCESS_ERR, quirk: remote-access}
