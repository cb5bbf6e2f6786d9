name: bandwidth
about: Keeps the send queue full, and measures the rate.
risk: load
suites: [nightly]
params:
  op: write
  size: 64K
  iters: 1000
  duration: 0s
  qps: 1
  depth: auto
  post_list: 1
  signal_every: 32
  verify: false
  transport: rc
  pattern: stream
  threads: 1
  sges: 1
  inline: 0
  mrs: 1
  huge_pages: false
  api: post_send
  rate: 0
  wait: adaptive
steps:
  - connect:
      transport: $transport
      qps: $qps
      threads: $threads
      inline: $inline
      mrs: $mrs
      huge_pages: $huge_pages
      api: $api
  - traffic:
      op: $op
      pattern: $pattern
      size: $size
      sges: $sges
      iters: $iters
      duration: $duration
      rate: $rate
      depth: $depth
      post_list: $post_list
      signal_every: $signal_every
      verify: $verify
      wait: $wait
  - disconnect: {}
