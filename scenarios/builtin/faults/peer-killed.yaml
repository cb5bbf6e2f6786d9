name: peer-killed
about: The peer's process is killed between two steps.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: kill, side: b}
  - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: none}
