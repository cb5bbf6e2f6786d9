name: own-qp-error
about: The sender's own QP is in the error state.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: qp-error, side: a}
  - traffic: {op: write, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_WR_FLUSH_ERR, b: none}
