# Every QP posts at once, so the timeout allows for a long queue. Each thread has a CQ, and one of rxe's is too small.
name: many-qps
about: Checked traffic on thousands of QPs at once.
risk: load
params:
  qps: 10000
  threads: 2
  srq: false
  op: send
  size: 64
  iters: 2
  timeout: 20
steps:
  - connect: {transport: rc, qps: $qps, threads: $threads, srq: $srq, timeout: $timeout}
  - traffic: {op: $op, pattern: stream, size: $size, iters: $iters}
  - disconnect: {}
