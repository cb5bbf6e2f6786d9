name: rxe-cm-dead-after-flap
about: A link-down leaves the management QP in error, so that librdmacm cannot connect afterwards.
risk: disruptive
suites: [rxe-bugs]
control: {}
steps:
  - fault: {kind: link-down, side: b}
  - heal: {}
  - connect: {via: cm}
    expect: {b: stall, quirk: only-rxe-6.12}
