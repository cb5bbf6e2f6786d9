name: switch-loss
about: The switch loses a third of the datagrams.
suites: [faults]
control: {}
steps:
  - connect: {transport: ud}
  - fault: {kind: switch, side: a, loss: 33%}
  - traffic: {op: send, pattern: stream, size: 64, iters: 100}
    expect: {a: none, b: loss}
