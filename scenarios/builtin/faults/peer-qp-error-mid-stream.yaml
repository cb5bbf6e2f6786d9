name: peer-qp-error-mid-stream
about: The peer's QP goes to error during a stream of sends.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - traffic: {op: send, pattern: stream, size: 64, depth: 8}
    during:
      - fault: {kind: qp-error, side: b}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: IBV_WC_WR_FLUSH_ERR}
