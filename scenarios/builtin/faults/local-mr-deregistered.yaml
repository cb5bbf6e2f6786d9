name: local-mr-deregistered
about: The sender reads into memory that it has deregistered.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: deregister-mr, side: a}
  - traffic: {op: read, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_LOC_PROT_ERR, b: none}
