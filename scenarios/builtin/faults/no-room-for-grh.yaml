name: no-room-for-grh
about: The peer's UD receives leave no room for the 40-byte header.
suites: [faults]
control: {}
steps:
  - connect: {transport: ud}
  - fault: {kind: no-grh-room, side: b}
  - traffic: {op: send, pattern: stream, size: 64, iters: 4}
    expect: {a: none, b: IBV_WC_LOC_LEN_ERR, quirk: no-grh-room}
