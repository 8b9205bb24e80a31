version: "2"

run:
  build-tags: [clients, pgbouncer]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - exptostd
    - fatcontext
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - mirror
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - rowserrcheck
    - sloglint
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable: [float-compare] # Numbers decoded from JSON compare exactly.
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [revive]
        text: "^(exported: exported .* should have comment|unused-parameter)"
      # In tests, the testing.TB comes first, and responses are often closed by a helper.
      - path: _test\.go$
        linters: [revive]
        text: ^context-as-argument
      - path: _test\.go$
        linters: [bodyclose, unparam]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [pgcast]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
