name: size-sweep
about: Ping-pong over RC, SRQ and UD, at sizes on both sides of the inline limit and the MTU.
suites: [nightly, demo]
params:
  iters: 20
  qps: 1
matrix:
  - transport: [rc]
    srq: [false, true]
    size: [0, 1, 64, inline-1, inline, inline+1, mtu-1, mtu, mtu+1, 5000, 16K, 64K]
  # A UD message is at most one packet.
  - transport: [ud]
    srq: [false]
    size: [0, 1, 64, inline-1, inline, inline+1, mtu-1, mtu]
steps:
  - connect: {transport: $transport, srq: $srq, qps: $qps, inline: max}
  - traffic: {op: send, pattern: pingpong, size: $size, iters: $iters}
  - disconnect: {}
