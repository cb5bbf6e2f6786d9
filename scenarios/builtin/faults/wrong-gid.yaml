# On RoCE the move to RTR fails if nobody has the address. Otherwise the packets go unanswered.
name: wrong-gid
about: The sender addresses a GID that is not the peer's.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - repeat:
      steps:
        - fault: {kind: wrong-gid, side: a}
        - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: [ETIMEDOUT, EHOSTUNREACH, IBV_WC_RETRY_EXC_ERR], b: none}
