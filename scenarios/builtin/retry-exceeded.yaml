name: retry-exceeded
about: Reads pass until the peer's process is killed, and then no acknowledgement comes.
suites: [demo]
params:
  size: 4K
  timeout: 16
  retry_cnt: 3
steps:
  - connect: {transport: rc, timeout: $timeout, retry_cnt: $retry_cnt}
  - traffic: {op: read, pattern: stream, size: $size, iters: 10}
  - fault: {kind: kill, side: b}
  - traffic: {op: read, pattern: stream, size: $size, iters: 10}
    expect: {a: IBV_WC_RETRY_EXC_ERR}
