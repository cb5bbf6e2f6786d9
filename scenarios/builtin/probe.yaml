name: probe
about: Makes each call from the device list to a QP, one at a time, naming it on disk first.
journal: true
suites: [smoke, nightly]
steps:
  - probe: {}
