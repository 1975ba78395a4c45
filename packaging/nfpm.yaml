# The .deb and the .rpm. packaging/build sets the variables, and fills build/stage.
name: pmprof
version: ${VERSION}
arch: ${ARCH}
section: devel
license: MIT
maintainer: The pmprof project
description: |
  Profiler for slow or stuck native processes
  pmprof tells what every thread of a running process is doing, without
  rebuilding, restarting or harming it.
recommends: [gdb]
rpm:
  buildhost: pmprof
contents:
  - {src: build/stage/bin/pmprof, dst: /usr/bin/pmprof}
  - {src: build/stage/lib/systemd/system/*, dst: /usr/lib/systemd/system/}
  - {src: build/stage/share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: build/stage/share/doc/pmprof, dst: /usr/share/doc/pmprof, type: tree}
  - {src: LICENSE, dst: /usr/share/doc/pmprof/copyright, packager: deb}
  - {src: build/stage/share/bash-completion/completions/pmprof, dst: /usr/share/bash-completion/completions/pmprof}
  - {src: build/stage/share/fish/vendor_completions.d/pmprof.fish, dst: /usr/share/fish/vendor_completions.d/pmprof.fish}
  - {src: build/stage/share/zsh/site-functions/_pmprof, dst: /usr/share/zsh/vendor-completions/_pmprof, packager: deb}
  - {src: build/stage/share/zsh/site-functions/_pmprof, dst: /usr/share/zsh/site-functions/_pmprof, packager: rpm}
