name: bursts
about: Requests in bursts at a set rate, each timed from when it was due.
suites: [nightly]
params:
  op: send
  size: 1K
  qps: 2
  rate: 200
  burst: 32
  duration: 1s
steps:
  - connect: {transport: rc, qps: $qps}
  - traffic: {op: $op, pattern: stream, size: $size, rate: $rate, burst: $burst, duration: $duration}
  - disconnect: {}
