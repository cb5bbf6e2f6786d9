name: receive-cq-overrun
about: More receives complete than the peer's CQ holds.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: cq-overrun, side: b}
  - traffic: {op: send, pattern: stream, size: 64, iters: 64}
    expect: {a: [IBV_WC_RETRY_EXC_ERR, IBV_WC_REM_OP_ERR, none], b: IBV_EVENT_CQ_ERR}
