name: mtu-mismatch
about: Writes that fit the smaller path MTU pass, and a larger one is refused.
suites: [demo]
params:
  size: 4K
steps:
  - connect: {transport: rc, a: {mtu: 1024}, b: {mtu: 512}}
  - traffic: {op: write, pattern: stream, size: 512, iters: 10}
  - traffic: {op: write, pattern: stream, size: $size, iters: 10}
    expect: {a: IBV_WC_REM_INV_REQ_ERR}
