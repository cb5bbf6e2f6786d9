# The link must go while one write waits for its acknowledgement and another is yet to be posted. The delay and
# the rate see to that. A flap at any other moment ends in IBV_WC_LOC_QP_OP_ERR.
name: rxe-k4-stall-after-flap
about: A QP stops for good, still in RTS, after its own link flaps under a stream of writes.
risk: disruptive
suites: [rxe-bugs]
control: {}
steps:
  - repeat:
      steps:
        - connect: {transport: rc, timeout: 16, retry_cnt: 6}
        - fault: {kind: netem, side: b, delay: 80ms}
        - traffic: {op: write, pattern: stream, size: 64, depth: 64, rate: 50, verify: false}
          during:
            - fault: {kind: link-down, side: a}
            - sleep: 500ms
            - heal: {}
    expect: {a: stall, tries: 10, quirk: only-rxe-6.1}
