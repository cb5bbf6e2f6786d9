name: local-out-of-bounds
about: A send's buffer lies outside its region.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: local-bounds, side: a}
  - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_LOC_PROT_ERR, b: none, quirk: local-bounds}
