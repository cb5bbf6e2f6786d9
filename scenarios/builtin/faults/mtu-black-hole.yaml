name: mtu-black-hole
about: The switch drops long frames, so only small messages pass.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: switch, side: both, longer_than: 600}
  - traffic: {op: write, pattern: stream, size: 64, iters: 4}
  - traffic: {op: write, pattern: stream, size: 4K, iters: 4}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: none}
