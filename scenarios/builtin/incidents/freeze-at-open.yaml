name: freeze-at-open
about: Incident 4. The peer locks up during device discovery, and the record names its last call.
risk: disruptive
journal: true
suites: [incidents, demo]
params:
  call: ibv_open_device
control: {}
steps:
  - fault: {kind: freeze, side: b, at_call: $call}
  - probe: {}
    expect: {a: none, b: {kind: node-lost, call: $call}}
