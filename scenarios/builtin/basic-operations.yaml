name: basic-operations
about: A short checked stream of sends, writes and reads, small and over many packets.
suites: [smoke]
params:
  iters: 20
matrix:
  op: [send, write, read]
steps:
  - connect: {transport: rc}
  - traffic: {op: $op, pattern: stream, size: 1, iters: $iters}
  - traffic: {op: $op, pattern: stream, size: 16K, iters: $iters}
  - disconnect: {}
