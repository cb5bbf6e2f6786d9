name: soak
about: A checked mix of operations and sizes, with latency probes and connection churn beside it.
risk: load
params:
  duration: 1h
  qps: 4
  threads: 1
  rate: 0
steps:
  - connect: {link: mix, qps: $qps, threads: $threads, srq: true, inline: max, mrs: 4, psn: 0xfff000}
  - connect: {link: probe, transport: ud}
  - traffic:
      link: mix
      pattern: bidirectional
      rate: $rate
      mix:
        - {weight: 30, op: send, size: 64}
        - {weight: 10, op: send_imm, size: mtu+1, sges: 2}
        - {weight: 25, op: write, size: 4K, sges: 3}
        - {weight: 5, op: write_imm, size: inline}
        - {weight: 20, op: read, size: 4K}
        - {weight: 5, op: read, size: 32K}
        - {weight: 5, op: write, size: 32K}
    during:
      - repeat:
          duration: $duration
          steps:
            - connect: {link: churn, qps: 2}
            - traffic: {link: churn, op: send, pattern: pingpong, size: 100, iters: 2}
            - disconnect: {link: churn}
            - traffic: {link: probe, op: send, pattern: pingpong, size: 8, rate: 10, iters: 20, max_loss: 10%}
