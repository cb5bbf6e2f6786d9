name: psn-behind
about: The sender's sequence number is behind, so its first messages are acknowledged and never delivered.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: wrong-psn, side: a, offset: -2}
  - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: none, b: corruption}
