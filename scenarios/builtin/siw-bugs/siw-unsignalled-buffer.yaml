# siw lends TCP the pages of an unsignalled request of a page or more, and copies those of a signalled one. The next
# completion gives the buffer back to the program while TCP has yet to send it. That needs TCP to fall behind the
# sender once, which a short run can miss.
name: siw-unsignalled-buffer
about: An unsignalled send delivers what was put into its buffer after a later request had completed.
suites: [siw-bugs]
params:
  signal_every: 2
control: {signal_every: 1}
steps:
  - connect: {transport: rc}
  - traffic: {op: send, size: 16K, depth: 2, signal_every: $signal_every, iters: 1000}
    expect: {b: corruption, quirk: not-siw-6.1}
