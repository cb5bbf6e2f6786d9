name: peer-killed-mid-stream
about: The peer's process is killed during a stream of reads.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - traffic: {op: read, pattern: stream, size: 16K, depth: 8}
    during:
      - fault: {kind: kill, side: b}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: none}
