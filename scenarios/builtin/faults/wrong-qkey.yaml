name: wrong-qkey
about: Datagrams carry the wrong Q_Key, and are dropped without a word.
suites: [faults]
control: {}
steps:
  - connect: {transport: ud}
  - fault: {kind: wrong-qkey, side: a}
  - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: none, b: loss}
