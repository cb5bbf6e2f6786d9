name: psn-wrap
about: Streams across the wrap of the 24-bit packet sequence number.
suites: [nightly]
matrix:
  op: [send, write, read]
steps:
  - connect: {transport: rc, psn: 0xffffc0}
  - traffic: {op: $op, pattern: bidirectional, size: 5000, iters: 100}
  - disconnect: {}
