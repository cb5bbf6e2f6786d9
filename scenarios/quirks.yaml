# Known departures of a provider from what a scenario expects. A step opts in with expect: {quirk: NAME}.
- name: short-receive
  provider: rxe
  reason: rxe reports a receive that is too small as an operation error on both sides, not as a length error.
  expect: {a: IBV_WC_REM_OP_ERR, b: IBV_WC_LOC_QP_OP_ERR}
