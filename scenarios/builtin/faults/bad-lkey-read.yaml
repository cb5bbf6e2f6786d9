name: bad-lkey-read
about: Reads carry a wrong lkey.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: bad-lkey, side: a}
  - traffic: {op: read, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_LOC_PROT_ERR, b: none}
