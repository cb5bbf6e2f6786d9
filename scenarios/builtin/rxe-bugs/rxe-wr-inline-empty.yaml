# The fault is in rdma-core's rxe provider, whatever the kernel.
name: rxe-wr-inline-empty
about: A message given to ibv_wr_set_inline_data_list completes successfully, and arrives empty.
suites: [rxe-bugs]
params:
  api: wr
control: {api: post_send}
steps:
  - connect: {transport: rc, api: $api, inline: 64}
  - traffic: {op: send, size: 64, iters: 1}
    expect: {b: corruption}
