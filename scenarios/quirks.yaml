# Where a provider or kernel departs from what a scenario expects. A step opts in with expect: {quirk: NAME}.
# A row with instead_of applies by itself. The provider "iwarp" stands for any device that speaks it, and "other"
# for any that has no row of that name. The rows for iWARP were measured on siw. Those for bnxt_re and irdma
# were read in their source.
- name: remote-access
  provider: rxe
  before: "7.3"
  reason: rxe raises no async event at a responder that refuses access.
  expect: {a: IBV_WC_REM_ACCESS_ERR, b: none}
- name: region-gone
  provider: rxe
  before: "7.3"
  reason: rxe raises no async event at a responder that refuses access.
  expect: {a: IBV_WC_REM_ACCESS_ERR, b: none}
- name: region-gone
  provider: rxe
  since: "7.3"
  reason: rxe does not always raise an async event when a region goes under a read.
  expect: {a: IBV_WC_REM_ACCESS_ERR}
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
  kernels: ["6.12", "7.3"]
  reason: rxe in Linux 6.12 to 7.3 loses the status of a local send error (K3).
  expect: {a: IBV_WC_WR_FLUSH_ERR, b: none}
- name: local-bounds
  provider: rxe
  kernels: ["6.12", "7.3"]
  reason: rxe in Linux 6.12 to 7.3 loses the status of a local send error (K3).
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
  kernels: ["6.12", "7.3"]
  reason: rxe in Linux 6.12 to 7.3 drops a datagram that does not fit its receive.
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
  before: "7.3"
  reason: rxe raises no event, and its removal waits until every process has closed the device (K5).
  expect: {a: none, b: {kind: hang, call: ib_unregister_device}}
- name: device-removed
  provider: siw
  reason: siw raises no event, and its removal waits until every process has closed the device.
  expect: {a: none, b: {kind: hang, call: ib_unregister_device}}
- name: late-arm
  provider: mlx4
  instead_of: {kind: stall, unwoken: true}
  reason: ConnectX is told how far a CQ has been read as it is armed, and wakes the program at once if more is there.
  skip: true
- name: late-arm
  provider: mlx5
  instead_of: {kind: stall, unwoken: true}
  reason: ConnectX is told how far a CQ has been read as it is armed, and wakes the program at once if more is there.
  skip: true
- name: no-answer
  provider: iwarp
  instead_of: IBV_WC_RETRY_EXC_ERR
  reason: >-
    iWARP has no retry count. TCP retries a silent peer for minutes, and a closed connection flushes what was posted.
    siw gives the request that was being sent an operation error, and never completes those posted afterwards.
  expect: {a: [stall, IBV_WC_WR_FLUSH_ERR, IBV_WC_LOC_QP_OP_ERR]}
- name: refused
  provider: iwarp
  instead_of: [IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR]
  reason: iWARP has no NAKs. A peer that refuses a request, or has no receive for it, ends the connection.
  expect: {a: [IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR, IBV_WC_LOC_QP_OP_ERR, IBV_EVENT_QP_FATAL, stall]}
- name: refused
  provider: iwarp
  instead_of: IBV_WC_RNR_RETRY_EXC_ERR
  reason: On iWARP a side that has no receive ends the connection, and a send of its own may fail of that first.
  expect: {b: [IBV_WC_LOC_QP_OP_ERR, IBV_EVENT_QP_FATAL]}
- name: local-error
  provider: iwarp
  instead_of: IBV_WC_LOC_PROT_ERR
  reason: On iWARP a local error ends the connection for both sides. siw reports a send's as an operation error.
  expect: {a: [IBV_WC_LOC_PROT_ERR, IBV_WC_LOC_QP_OP_ERR]}
- name: post-in-error
  provider: siw
  instead_of: IBV_WC_WR_FLUSH_ERR
  reason: siw never completes a request that is posted to a QP which is already in error.
  expect: {a: [IBV_WC_WR_FLUSH_ERR, stall]}
- name: connection-refused
  provider: iwarp
  instead_of: ECONNREFUSED
  reason: iWARP has no reject reasons; a refusal carries an errno.
  expect: {a: {kind: call, call: rdma_connect, errno: ECONNREFUSED}, b: none}
- name: short-receive
  provider: iwarp
  reason: iWARP has no NAKs. A receive that is too small fails, and the connection ends.
  expect: {b: IBV_WC_LOC_LEN_ERR}
- name: invalid-request
  provider: siw
  reason: siw checks neither a QP's access flags nor its read depth.
  skip: true
- name: qp-rights
  provider: rxe
  reason: rxe raises no async event at a responder that refuses a request.
  expect: {a: IBV_WC_REM_INV_REQ_ERR, b: none}
- name: qp-rights
  provider: siw
  reason: siw does not check a QP's access flags.
  skip: true
- name: qp-rights
  provider: bnxt_re
  reason: bnxt_re gives every QP the rights to be read and written, whatever the program asks for.
  skip: true
- name: qp-rights
  provider: irdma
  reason: irdma never takes a right away from a QP that once had it.
  skip: true
- name: post-in-error
  provider: bnxt_re
  instead_of: IBV_WC_WR_FLUSH_ERR
  reason: Up to rdma-core 46, bnxt_re refuses a request that is posted to a QP in the error state.
  expect: {a: [IBV_WC_WR_FLUSH_ERR, {kind: call, errno: EINVAL}]}
- name: send-queue-overflow
  provider: siw
  reason: libsiw returns success for a list that does not fit the send queue, and drops the rest of it.
  expect: {a: stall, b: none}
- name: reply-too-long
  provider: iwarp
  reason: TCP fits its segments to the MTU, so on iWARP nothing is too long.
  skip: true
- name: brief-loss
  provider: iwarp
  reason: On iWARP, TCP sends a lost or late packet again, whatever the QP's timers are.
  skip: true
- name: roce-packets
  provider: iwarp
  reason: On iWARP, TCP makes the packets, so their class, length and source address are not the QP's to choose.
  skip: true
- name: only-rxe-6.1
  provider: rxe
  since: "6.12"
  reason: rxe in Linux 6.12 and later does not have this defect.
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
- name: only-rxe
  provider: rxe
  before: "6.13"
  reason: rxe in Linux 6.12 and earlier does not have this defect.
  skip: true
- name: only-rxe
  provider: other
  reason: This is a defect of rxe.
  skip: true
- name: rxe-before-6.12
  provider: rxe
  since: "6.12"
  reason: rxe in Linux 6.12 and later does not have this defect.
  skip: true
- name: rxe-before-7.3
  provider: rxe
  since: "7.3"
  reason: rxe in Linux 7.3 and later does not have this defect.
  skip: true
- name: not-siw-6.1
  provider: siw
  kernels: ["6.1"]
  reason: siw in Linux 6.1 does not show this defect.
  skip: true
- name: only-siw-drops
  provider: siw
  reason: siw accepts the request, and never completes it.
  expect: {a: stall, b: none}
- name: only-siw-drops
  provider: other
  reason: This is a defect of siw.
  skip: true
