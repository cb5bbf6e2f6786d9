name: short-receive
about: The peer's receive buffers are half as long as the message.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: short-receive, side: b}
  - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_REM_INV_REQ_ERR, b: IBV_WC_LOC_LEN_ERR, quirk: short-receive}
