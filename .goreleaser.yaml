version: 2
project_name: sbx

before:
  hooks:
    - go run ./internal/manual .release

builds:
  - main: ./cmd/sbx
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath, -buildvcs=true] # the version comes from git
    tags: [grpcnotrace] # which links templates, and so keeps the linker from dropping unused methods
    ldflags: [-s, -w]
    mod_timestamp: "{{ .CommitTimestamp }}"
    hooks:
      # A Mac's archive takes the Linux build as its guest.
      post: install -D "{{ .Path }}" .release/{{ .Os }}/sbx-{{ .Os }}-{{ .Arch }}

archives:
  - id: linux
    formats: [tar.gz]
    format_overrides: [{goos: darwin, formats: [none]}]
    files:
      - LICENSE
      - README.md
      - docs
      - {src: .release/man, dst: man}
      - {src: .release/completions, dst: completions}
  - id: darwin
    formats: [tar.gz]
    format_overrides: [{goos: linux, formats: [none]}]
    files:
      - LICENSE
      - README.md
      - docs
      - {src: .release/man, dst: man}
      - {src: .release/completions, dst: completions}
      - {src: ".release/linux/sbx-linux-{{ .Arch }}", strip_parent: true}

nfpms:
  - formats: [deb]
    description: Run untrusted commands in hardened containers
    homepage: https://github.com/sbx/sbx
    maintainer: The sbx project
    license: MIT
    section: devel
    recommends: [git]
    contents:
      - {src: .release/man/*, dst: /usr/share/man/man1/}
      - {src: .release/completions/sbx.bash, dst: /usr/share/bash-completion/completions/sbx}
      - {src: .release/completions/sbx.zsh, dst: /usr/share/zsh/vendor-completions/_sbx}
      - {src: .release/completions/sbx.fish, dst: /usr/share/fish/vendor_completions.d/sbx.fish}
      - {src: deploy/deb/apparmor, dst: /usr/share/sbx/apparmor}
      - {src: deploy/systemd/*, dst: /usr/lib/systemd/system/}
      - {src: docs, dst: /usr/share/doc/sbx, type: tree}
      - {src: LICENSE, dst: /usr/share/doc/sbx/copyright}
    scripts:
      postinstall: deploy/deb/postinst
      postremove: deploy/deb/postrm

changelog:
  disable: true
