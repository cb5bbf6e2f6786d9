name: rxe-sqd-no-event
about: A QP that enters SQD with a request outstanding never tells that its send queue has drained.
risk: disruptive
suites: [rxe-bugs]
steps:
  - connect: {timeout: 18}
  - fault: {kind: netem, side: a, delay: 200ms} # This keeps the request outstanding.
  - calls:
      a:
        - post_send: {op: write}
        - modify_qp: {state: sqd, notify_drained: true}
        - get_async_event:
            event: IBV_EVENT_SQ_DRAINED
            because: a QP that was asked to tell when its send queue has drained does so
    expect: {a: {kind: call, call: ibv_get_async_event, errno: ETIMEDOUT}, quirk: rxe-before-6.12}
