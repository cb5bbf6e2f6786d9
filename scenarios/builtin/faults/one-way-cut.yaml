name: one-way-cut
about: The switch drops every frame from the peer, so requests arrive and acknowledgements do not.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: switch, side: b, loss: 100%}
  - traffic: {op: write, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: none}
