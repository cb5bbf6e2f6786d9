name: qp-without-access
about: The peer's QP allows no remote access.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: qp-no-access, side: b}
  - traffic: {op: write, pattern: stream, size: 64, iters: 4}
    expect: {a: [IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR], b: [IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_REQ_ERR], quirk: qp-rights}
