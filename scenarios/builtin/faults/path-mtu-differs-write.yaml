name: path-mtu-differs-write
about: The two ends have different path MTUs, and a write spans several packets.
suites: [faults]
params:
  peer_mtu: 512
control: {peer_mtu: 1024}
steps:
  - connect: {transport: rc, retry_cnt: 2, a: {mtu: 1024}, b: {mtu: $peer_mtu}}
  - traffic: {op: write, pattern: stream, size: 4K, iters: 4}
    expect: {a: IBV_WC_REM_INV_REQ_ERR, b: IBV_EVENT_QP_REQ_ERR, quirk: invalid-request}
