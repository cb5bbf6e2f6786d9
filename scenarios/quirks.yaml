# Where a provider or kernel departs from what a scenario expects. A step opts in with expect: {quirk: NAME}.
# The provider "other" stands for any that has no row of that name.
- name: remote-access
  provider: rxe
  reason: rxe raises no async event at a responder that refuses access.
  expect: {a: IBV_WC_REM_ACCESS_ERR, b: none}
- name: invalid-request
  provider: rxe
  reason: rxe raises no async event at a responder that refuses a request.
  expect: {a: IBV_WC_REM_INV_REQ_ERR, b: none}
- name: bad-lkey-send
  provider: rxe
  kernels: ["6.1"]
  reason: rxe in Linux 6.1 reports a send's bad lkey as an operation error.
  expect: {a: IBV_WC_LOC_QP_OP_ERR, b: none}
- name: bad-lkey-send
  provider: rxe
  kernels: ["6.12"]
  reason: rxe in Linux 6.12 loses the status of a local send error (K3).
  expect: {a: IBV_WC_WR_FLUSH_ERR, b: none}
- name: local-bounds
  provider: rxe
  kernels: ["6.12"]
  reason: rxe in Linux 6.12 loses the status of a local send error (K3).
  expect: {a: IBV_WC_WR_FLUSH_ERR, b: none}
- name: short-receive
  provider: rxe
  reason: rxe reports a receive that is too small as an operation error on both sides, not as a length error.
  expect: {a: IBV_WC_REM_OP_ERR, b: IBV_WC_LOC_QP_OP_ERR}
- name: no-grh-room
  provider: rxe
  kernels: ["6.1"]
  reason: rxe in Linux 6.1 reports a UD receive that is too small as an operation error.
  expect: {a: none, b: IBV_WC_LOC_QP_OP_ERR}
- name: no-grh-room
  provider: rxe
  kernels: ["6.12"]
  reason: rxe in Linux 6.12 drops a datagram that does not fit its receive.
  expect: {a: none, b: loss}
- name: mtu-differs-send
  provider: rxe
  kernels: ["6.1"]
  reason: rxe in Linux 6.1 does not check a send's packets against the path MTU.
  skip: true
- name: datagram-too-long
  provider: rxe
  reason: rxe completes a datagram that is longer than the MTU successfully, and sends nothing.
  expect: {a: none, b: loss}
- name: reply-too-long
  provider: rxe
  reason: rxe answers a read whose reply it cannot send with a receiver-not-ready NAK.
  expect: {a: IBV_WC_RNR_RETRY_EXC_ERR}
- name: device-removed
  provider: rxe
  reason: rxe raises no event, and its removal waits until every process has closed the device (K5).
  expect: {a: none, b: {kind: hang, call: ib_unregister_device}}
- name: only-rxe-6.1
  provider: rxe
  kernels: ["6.12"]
  reason: rxe in Linux 6.12 does not have this defect.
  skip: true
- name: only-rxe-6.1
  provider: other
  reason: This is a defect of rxe.
  skip: true
- name: only-rxe-6.12
  provider: rxe
  kernels: ["6.1"]
  reason: rxe in Linux 6.1 does not have this defect.
  skip: true
- name: only-rxe-6.12
  provider: other
  reason: This is a defect of rxe.
  skip: true
