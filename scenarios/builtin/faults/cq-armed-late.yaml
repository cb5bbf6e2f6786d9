name: cq-armed-late
about: The CQ is armed after its last completion has come.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: late-arm, side: a}
  - traffic: {op: write, pattern: stream, size: 64, iters: 4}
    expect: {a: {kind: stall, unwoken: true}, b: none}
