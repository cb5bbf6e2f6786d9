# packaging/build fills dist/ and sets the variables. Paths are from the top of the checkout.
name: verbstress
version: ${VERSION}
version_schema: none
release: "1"
arch: ${GOARCH}
section: net
maintainer: The verbstress project
description: |-
  RDMA verbs stress and reproduction harness
  verbstress drives queue pairs through scripted scenarios, records what both
  ends saw, says why it failed, and hands back a small reproducer.

contents:
  - {src: dist/verbstress, dst: /usr/bin/verbstress, file_info: {mode: 0755}}
  - {src: dist/stage/man/*, dst: /usr/share/man/man1/}
  - {src: dist/stage/completions/bash, dst: /usr/share/bash-completion/completions/verbstress}
  - {src: dist/stage/completions/fish, dst: /usr/share/fish/vendor_completions.d/verbstress.fish}
  - {src: dist/stage/completions/zsh, dst: /usr/share/zsh/vendor-completions/_verbstress, packager: deb}
  - {src: dist/stage/completions/zsh, dst: /usr/share/zsh/site-functions/_verbstress, packager: rpm}
  - {src: packaging/systemd/*, dst: /usr/lib/systemd/system/}
  - {src: packaging/nightly.conf, dst: /etc/verbstress/nightly.conf, type: config|noreplace}
  - {src: docs/*.md, dst: /usr/share/doc/verbstress/}
  - {src: docs/*.json, dst: /usr/share/doc/verbstress/}
  - {src: examples/*.yaml, dst: /usr/share/doc/verbstress/examples/}
  - {src: packaging/nightly.sbatch, dst: /usr/share/doc/verbstress/examples/nightly.sbatch}
  - {src: internal/report/web/uplot/LICENSE, dst: /usr/share/doc/verbstress/LICENSE.uplot}
umask: 0o022

scripts:
  postinstall: packaging/after-install
  preremove: packaging/before-removal

# Both depend on the sonames and on no version, so that a vendor's stack will do. Debian names such packages after them.
overrides:
  deb:
    depends: [libc6 (>= 2.28), libibverbs1, librdmacm1, passwd]
    recommends: [ibverbs-providers]
    suggests: [qemu-system-x86, busybox-static, kmod, iproute2, xz-utils, zstd]
  rpm:
    depends: [libc.so.6(GLIBC_2.28)(64bit), libibverbs.so.1()(64bit), librdmacm.so.1()(64bit), shadow-utils]
rpm:
  buildhost: localhost
