name: rxe-k1-empty-read
about: A READ whose first reply could not be sent completes successfully with no data, and the kernel warns.
risk: disruptive
suites: [rxe-bugs]
control: {}
steps:
  - connect: {transport: rc, timeout: 14, retry_cnt: 7}
  - fault: {kind: filter, side: b, hook: output}
  - traffic: {op: read, pattern: stream, size: 64, iters: 1}
    during:
      - sleep: 500ms
      - heal: {}
    expect: {a: corruption, b: none, kernel: rxe_completer}
