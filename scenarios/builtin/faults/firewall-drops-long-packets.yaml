name: firewall-drops-long-packets
about: The peer's packet filter drops long packets, so only small messages pass.
risk: disruptive
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: filter, side: b, longer_than: 600}
  - traffic: {op: write, pattern: stream, size: 64, iters: 4}
  - traffic: {op: write, pattern: stream, size: 4K, iters: 4}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: none}
