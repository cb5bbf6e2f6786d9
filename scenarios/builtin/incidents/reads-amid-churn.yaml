# Side a is the file server. The staged cause is a client that closes its connection with reads under way.
name: reads-amid-churn
about: Incident 1. A server's reads end in IBV_WC_RETRY_EXC_ERR while other connections come and go.
risk: load
suites: [incidents, demo]
params:
  cycles: 5
  size: 16K
  retry_cnt: 3
control: {}
steps:
  - connect: {transport: rc, retry_cnt: $retry_cnt}
  - traffic: {op: read, pattern: stream, size: $size, depth: 4}
    during:
      - repeat:
          times: $cycles
          steps:
            - connect: {link: other, qps: 2}
            - traffic: {link: other, op: read, pattern: stream, size: $size, iters: 1}
            - disconnect: {link: other}
      - fault: {kind: qp-destroy, side: b}
    expect: {a: IBV_WC_RETRY_EXC_ERR, b: none}
