# Builds the archives into dist/, and publishes nothing:
#
#   goreleaser release --clean              on a tagged commit of a clone
#   goreleaser release --clean --snapshot   on any other
version: 2
project_name: pgcast

before:
  hooks:
    # Not in dist/, which must be empty when the build starts.
    - sh -c 'mkdir -p .release && echo "*" > .release/.gitignore'
    - sh -c 'go run ./cmd/pgcast sql > .release/install.sql'
    - sh -c 'go run ./cmd/pgcast sql --uninstall > .release/uninstall.sql'

builds:
  - main: ./cmd/pgcast
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    # .ci/packages rewrites this line.
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    wrap_in_directory: true
    files:
      - README*
      - docs
      - { src: .release/*.sql, strip_parent: true }
      - { src: examples/systemd/pgcast.service, strip_parent: true }

checksum:
  name_template: checksums.txt

changelog:
  disable: true

release:
  disable: true
