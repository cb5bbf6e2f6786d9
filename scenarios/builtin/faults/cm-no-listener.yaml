name: cm-no-listener
about: Nothing listens on the port that librdmacm connects to.
suites: [faults]
control: {}
steps:
  - fault: {kind: cm-no-listener, side: b}
  - connect: {via: cm}
    expect: {a: {kind: call, call: rdma_connect, errno: ECONNREFUSED, return: 8}, b: none}
  - disconnect: {}
  - connect: {via: cm}
  - traffic: {op: send, pattern: pingpong, size: 64, iters: 4}
