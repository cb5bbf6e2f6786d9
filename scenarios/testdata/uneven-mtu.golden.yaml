name: uneven-mtu
about: Messages that fit the smaller path MTU pass, and a larger one is refused.
steps:
  - connect: {transport: rc, retry_cnt: 3, a: {mtu: 1K}, b: {mtu: 512}}
  - traffic: {op: write, pattern: stream, size: 512, iters: 10}
  - traffic: {op: write, pattern: stream, size: 4K, iters: 10}
    expect: {a: IBV_WC_REM_INV_REQ_ERR}
