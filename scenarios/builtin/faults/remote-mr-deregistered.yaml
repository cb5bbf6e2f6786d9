name: remote-mr-deregistered
about: The peer deregisters its memory during a stream of reads.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - traffic: {op: read, pattern: stream, size: 16K, depth: 8}
    during:
      - fault: {kind: deregister-mr, side: b}
    expect: {a: IBV_WC_REM_ACCESS_ERR, b: IBV_EVENT_QP_ACCESS_ERR, quirk: region-gone}
