name: poll-error
about: INJECTED. The poll that takes the third completion returns -2.
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: inject-poll-error, side: a, nth: 3}
  - traffic: {op: send, pattern: pingpong, size: 64, iters: 4}
    expect: {a: {kind: poll, return: -2}, b: none}
