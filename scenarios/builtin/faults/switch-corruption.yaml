name: switch-corruption
about: The switch damages a third of the datagrams, and the receiver drops them.
suites: [faults]
control: {}
steps:
  - connect: {transport: ud}
  - fault: {kind: switch, side: a, corrupt: 33%}
  - traffic: {op: send, pattern: stream, size: 64, iters: 100}
    expect: {a: none, b: loss}
