name: lost-completion
about: INJECTED. The third completion never comes.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: inject-lost-completion, side: a, nth: 3}
  - traffic: {op: write, pattern: stream, size: 64, iters: 8}
    expect: {a: {kind: stall, unwoken: false}, b: none}
