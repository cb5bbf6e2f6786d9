name: cm-rejected
about: The listener rejects a connection through librdmacm.
suites: [faults]
control: {}
steps:
  - fault: {kind: cm-reject, side: b}
  - connect: {via: cm}
    expect: {a: {kind: call, call: rdma_connect, errno: ECONNREFUSED, return: 28}, b: none}
  - disconnect: {}
  - connect: {via: cm}
  - traffic: {op: send, pattern: pingpong, size: 64, iters: 4}
