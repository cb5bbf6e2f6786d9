name: link-flap
about: The link goes down and comes back under an idle QP, and a new connection then works.
risk: disruptive
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - repeat:
      steps:
        - fault: {kind: link-down, side: b}
        - heal: {}
    expect: {a: none, b: IBV_EVENT_PORT_ACTIVE}
  - disconnect: {}
  - connect: {transport: rc}
  - traffic: {op: send, pattern: pingpong, size: 64, iters: 4}
