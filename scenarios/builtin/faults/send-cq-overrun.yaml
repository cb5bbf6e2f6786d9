name: send-cq-overrun
about: More sends complete than the CQ holds.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: cq-overrun, side: a}
  - traffic: {op: write, pattern: stream, size: 64, iters: 64}
    expect: {a: IBV_EVENT_CQ_ERR, b: none}
