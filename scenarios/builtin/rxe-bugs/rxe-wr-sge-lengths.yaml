# The fault is in rdma-core's rxe provider, whatever the kernel.
name: rxe-wr-sge-lengths
about: ibv_wr_set_sge_list takes every SGE to be as long as the first, so a message in uneven pieces is cut short.
suites: [rxe-bugs]
params:
  size: 3
control: {size: 4}
steps:
  - connect: {transport: rc, api: wr}
  - traffic: {op: send, size: $size, sges: 2, iters: 1}
    expect: {b: corruption}
