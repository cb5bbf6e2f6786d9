name: no-read-resources
about: The peer allows no reads at a time.
suites: [faults]
params:
  allowed: 0
control: {allowed: 1}
steps:
  - connect: {transport: rc, retry_cnt: 2, a: {max_rd_atomic: 1}, b: {max_dest_rd_atomic: $allowed}}
  - traffic: {op: read, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_REM_INV_REQ_ERR, b: [IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_REQ_ERR], quirk: invalid-request}
