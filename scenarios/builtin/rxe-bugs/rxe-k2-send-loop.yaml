name: rxe-k2-send-loop
about: A send that fails locally is retried in a tight loop, and never completes.
risk: disruptive
suites: [rxe-bugs]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: filter, side: a, hook: output}
  - traffic: {op: send, pattern: stream, size: 64, iters: 1}
    expect: {a: stall, b: none, quirk: only-rxe-6.1}
