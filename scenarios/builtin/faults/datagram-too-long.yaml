name: datagram-too-long
about: A UD message is one byte longer than the MTU.
suites: [faults]
params:
  size: mtu+1
control: {size: mtu}
steps:
  - connect: {transport: ud}
  - traffic: {op: send, pattern: stream, size: $size, iters: 4}
    expect: {a: IBV_WC_LOC_LEN_ERR, b: none, quirk: datagram-too-long}
