# It is in no suite, since no case could run after it.
name: rxe-drain-deadlock
about: A QP that enters the error state while packets stream in can deadlock its CPU, if the interface's driver uses a page pool.
risk: disruptive
steps:
  - repeat:
      times: 60
      steps:
        - connect: {timeout: 20}
        - traffic: {op: write, size: 4K}
          during:
            - sleep: 20ms
            - fault: {kind: qp-error, side: b}
            - fault: {kind: qp-reset, side: a}
        - disconnect
