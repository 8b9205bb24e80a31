version: "2"

run:
  build-tags: [clients, pgbouncer]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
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
    depguard:
      # Imports run one way: cmd, server, webhooks, then the packages under bridge in the order below, then internal.
      # Tests and their fixtures may import anything.
      rules:
        server:
          files: ["**/server/**", "!$test"]
          deny: [{pkg: pgcast/cmd}]
        webhooks:
          files: ["**/webhooks/**", "!$test"]
          deny: [{pkg: pgcast/cmd}, {pkg: pgcast/server}]
        bridge:
          files: ["**/bridge/**", "!$test"]
          deny: [{pkg: pgcast/cmd}, {pkg: pgcast/server}, {pkg: pgcast/webhooks}]
        below-changes:
          files: ["**/bridge/*.go", "**/bridge/{cursor,feed,tail,cluster,store,authz,hub}/**", "!$test"]
          deny: [{pkg: pgcast/bridge/changes}, {pkg: pgcast/bridge/live}]
        below-hub:
          files: ["**/bridge/*.go", "**/bridge/{cursor,feed,tail,cluster,store,authz}/**", "!$test"]
          deny: [{pkg: pgcast/bridge/hub}]
        below-authz:
          files: ["**/bridge/*.go", "**/bridge/{cursor,feed,tail,cluster,store}/**", "!$test"]
          deny: [{pkg: pgcast/bridge/authz}]
        below-store:
          files: ["**/bridge/*.go", "**/bridge/{cursor,feed,tail,cluster}/**", "!$test"]
          deny: [{pkg: pgcast/bridge/store}]
        below-cluster:
          files: ["**/bridge/*.go", "**/bridge/{cursor,feed,tail}/**", "!$test"]
          deny: [{pkg: pgcast/bridge/cluster}]
        below-tail:
          files: ["**/bridge/*.go", "**/bridge/{cursor,feed}/**", "!$test"]
          deny: [{pkg: pgcast/bridge/tail}]
        below-feed:
          files: ["**/bridge/*.go", "**/bridge/cursor/**", "!$test"]
          deny: [{pkg: pgcast/bridge/feed}]
        sql:
          files: ["**/sql/*.go", "**/migrations/*.go", "!$test"]
          deny: [{pkg: pgcast/cmd}, {pkg: pgcast/server}, {pkg: pgcast/webhooks}, {pkg: pgcast/bridge}]
        internal:
          files: ["**/internal/**", "!**/internal/{apptest,pgtest}/**", "!$test"]
          deny: [{pkg: pgcast/cmd}, {pkg: pgcast/server}, {pkg: pgcast/webhooks}, {pkg: pgcast/bridge}, {pkg: pgcast/sql}, {pkg: pgcast/migrations}]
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
