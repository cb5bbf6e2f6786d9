name: device-removed
about: The peer's device is removed while it is open.
risk: disruptive
suites: [faults]
control: {}
steps:
  - connect: {transport: rc, retry_cnt: 2}
  - fault: {kind: remove-device, side: b}
    expect: {a: none, b: IBV_EVENT_DEVICE_FATAL, quirk: device-removed}
