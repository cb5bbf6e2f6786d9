name: operations
about: Every operation in every pattern, checked, over several QPs.
suites: [nightly]
params:
  iters: 30
matrix:
  - transport: [rc]
    op: [send, send_imm, write, write_imm, read, fetch_add, cmp_swap]
    size: [8, 5000]
  - transport: [uc]
    op: [send, send_imm, write, write_imm]
    size: [8, 5000]
  - transport: [ud]
    op: [send, send_imm]
    size: [8, mtu]
steps:
  - connect: {transport: $transport, qps: 2, inline: max}
  - traffic: {op: $op, pattern: pingpong, size: $size, iters: $iters}
  - traffic: {op: $op, pattern: stream, size: $size, iters: $iters, post_list: 4, signal_every: 3}
  - traffic: {op: $op, pattern: bidirectional, size: $size, iters: $iters, wait: event}
  - disconnect: {}
