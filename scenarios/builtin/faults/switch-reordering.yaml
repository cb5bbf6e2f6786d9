name: switch-reordering
about: The switch reorders packets, and UC drops the messages that they belong to.
suites: [faults]
control: {}
steps:
  - connect: {transport: uc}
  - fault: {kind: switch, side: a, reorder: 25%}
  - traffic: {op: send, pattern: stream, size: 8K, iters: 30}
    expect: {a: none, b: loss}
