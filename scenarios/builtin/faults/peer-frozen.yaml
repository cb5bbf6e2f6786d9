name: peer-frozen
about: The peer's whole machine freezes during a stream of reads.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - traffic: {op: read, pattern: stream, size: 16K, depth: 8}
    during:
      - fault: {kind: freeze, side: b}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: node-lost}
