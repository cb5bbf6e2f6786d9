name: rxe-k3-lost-status
about: A local send error loses its status, and shows only as a flush.
suites: [rxe-bugs]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: bad-lkey, side: a}
  - traffic: {op: send, pattern: stream, size: 64, iters: 1}
    expect: {a: IBV_WC_WR_FLUSH_ERR, b: none, quirk: only-rxe-6.12}
