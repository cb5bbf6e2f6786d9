name: bad-lkey-send
about: Sends carry a wrong lkey.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: bad-lkey, side: a}
  - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_LOC_PROT_ERR, b: none, quirk: bad-lkey-send}
