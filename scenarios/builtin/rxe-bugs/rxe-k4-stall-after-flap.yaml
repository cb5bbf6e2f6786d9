# Most flaps end in IBV_WC_LOC_QP_OP_ERR instead, so this takes several tries.
name: rxe-k4-stall-after-flap
about: A QP stops for good, still in RTS, after its own link flaps under a stream of writes.
risk: disruptive
suites: [rxe-bugs]
control: {}
steps:
  - repeat:
      steps:
        - connect: {transport: rc, timeout: 14, retry_cnt: 6}
        - traffic: {op: write, pattern: stream, size: 64K, depth: 16, verify: false}
          during:
            - fault: {kind: link-down, side: a}
            - sleep: 500ms
            - heal: {}
    expect: {a: stall, tries: 30, quirk: only-rxe-6.1}
