name: netem-loss
about: The sender's queueing discipline loses a third of its datagrams.
risk: disruptive
suites: [faults]
control: {}
steps:
  - connect: {transport: ud}
  - fault: {kind: netem, side: a, loss: 33%}
  - traffic: {op: send, pattern: stream, size: 64, iters: 100}
    expect: {a: none, b: loss}
