name: latency
about: Times one request at a time. Every figure is a whole round trip.
suites: [nightly]
params:
  op: send
  size: 8
  iters: 1000
  duration: 0s
  verify: false
  transport: rc
  inline: max
  rate: 0
  wait: adaptive
steps:
  - connect: {transport: $transport, inline: $inline}
  - traffic:
      op: $op
      pattern: pingpong
      size: $size
      iters: $iters
      duration: $duration
      rate: $rate
      verify: $verify
      wait: $wait
  - disconnect: {}
