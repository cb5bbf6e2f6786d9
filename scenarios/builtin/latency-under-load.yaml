name: latency-under-load
about: Paced latency probes beside a bulk stream.
risk: load
suites: [nightly]
params:
  duration: 2s
  size: 64K
  qps: 1
  rate: 50
steps:
  - connect: {link: bulk, qps: $qps}
  - connect: {link: probe, inline: max}
  - traffic: {link: bulk, op: write, pattern: stream, size: $size, depth: 16, verify: false}
    during:
      - traffic: {link: probe, op: send, pattern: pingpong, size: 8, rate: $rate, duration: $duration}
