name: srq-drained
about: The peer stops refilling its shared receive queue.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, srq: true, rnr_retry: 3}
  - traffic: {op: send, pattern: pingpong, size: 64, duration: 20ms}
  - fault: {kind: drain-srq, side: b}
  - traffic: {op: send, pattern: pingpong, size: 64, iters: 20}
    expect: {a: IBV_WC_RNR_RETRY_EXC_ERR, b: IBV_EVENT_SRQ_LIMIT_REACHED}
