name: send-queue-stops
about: Incident 3. A send queue stops for good, either never woken or never completed.
risk: load
suites: [incidents, demo]
params:
  iters: 500
  timeout: 0
matrix:
  - {fault: [late-arm], side: [a], unwoken: [true]}
  # With no timeout, a request to a QP that is gone is never retried and never fails.
  - {fault: [qp-destroy], side: [b], unwoken: [false]}
control: {timeout: 16}
steps:
  - repeat:
      steps:
        - connect: {transport: rc, timeout: $timeout, retry_cnt: 2}
        - fault: {kind: $fault, side: $side}
        - traffic: {op: write, pattern: stream, size: 64, iters: $iters, depth: 128, wait: event, verify: false}
    expect: {a: {kind: stall, unwoken: $unwoken}, b: none, tries: 3}
