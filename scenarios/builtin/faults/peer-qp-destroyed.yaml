name: peer-qp-destroyed
about: The peer destroys its QP during a stream of writes.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - traffic: {op: write, pattern: stream, size: 16K, depth: 8}
    during:
      - fault: {kind: qp-destroy, side: b}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: none}
