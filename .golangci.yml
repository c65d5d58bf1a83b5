version: "2"

run:
  build-tags: [engine, packages, stress]

linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    gocritic:
      disabled-checks: [appendAssign, exitAfterDefer]
    misspell:
      locale: ""
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/sbx/sbx]

issues:
  max-same-issues: 0
  max-issues-per-linter: 0
