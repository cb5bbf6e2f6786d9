name: interface-mtu-lowered
about: The peer's interface MTU falls below the path MTU, so it cannot send what is read.
risk: disruptive
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, mtu: 1024, retry_cnt: 2, rnr_retry: 3}
  - fault: {kind: interface-mtu, side: b, mtu: 1000}
  - traffic: {op: read, pattern: stream, size: 4K, iters: 1}
    expect: {a: IBV_WC_RETRY_EXC_ERR, quirk: reply-too-long}
