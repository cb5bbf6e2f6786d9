version: "2"

run:
  build-tags: [lab, device, full]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - lll
    - misspell # with no locale set, British and American spellings both pass
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # depguard sees files after cgo has rewritten them, so `make lint` checks who imports "C".
    depguard:
      # From the top down, each layer imports only its own packages and those below. Tests may reach upward.
      rules:
        internal:
          list-mode: lax
          files: ["${base-path}/internal/**", "!$test"]
          deny:
            - {pkg: verbstress/runner, desc: runner is only a face; use internal/engine/batch or internal/fleet}
        diagnosis:
          list-mode: lax
          files: ["${base-path}/internal/diagnosis/**", "!$test"]
          deny:
            - {pkg: verbstress/internal/fleet, desc: &usesDiagnosis that package is built on diagnosis}
            - {pkg: verbstress/internal/report, desc: *usesDiagnosis}
            - {pkg: verbstress/internal/repro, desc: *usesDiagnosis}
            - {pkg: verbstress/internal/stock, desc: *usesDiagnosis}
        engine:
          list-mode: lax
          files: ["${base-path}/internal/engine/**", "!$test"]
          allow: [verbstress/internal/engine, verbstress/internal/lab, verbstress/internal/node, verbstress/results,
            verbstress/scenarios, verbstress/verbs/ibv, verbstress/internal/exit, verbstress/internal/modelled,
            verbstress/internal/calls, verbstress/internal/pause, verbstress/internal/provider, verbstress/internal/shell,
            verbstress/internal/optional, verbstress/internal/units, verbstress/internal/version]
          deny: &upward
            - {pkg: verbstress/, desc: imports point down; docs/architecture.md lists the layers}
        lab:
          list-mode: lax
          files: ["${base-path}/internal/lab/**", "!${base-path}/internal/lab/labtest/**", "!$test"]
          allow: [verbstress/internal/lab, verbstress/internal/node, verbstress/results, verbstress/scenarios,
            verbstress/verbs/ibv, verbstress/internal/exit, verbstress/internal/modelled, verbstress/internal/preload,
            verbstress/internal/provider, verbstress/internal/shell]
          deny: *upward
        node:
          list-mode: lax
          files: ["${base-path}/internal/node/**", "!$test"]
          allow: [verbstress/internal/node, verbstress/results, verbstress/scenarios, verbstress/verbs,
            verbstress/internal/modelled, verbstress/internal/calls, verbstress/internal/pause, verbstress/internal/provider,
            verbstress/internal/version]
          deny: *upward
        pump:
          list-mode: lax
          files: ["${base-path}/internal/node/{pump,histogram,cuda}/**", "!$test"]
          allow: [verbstress/internal/node/histogram, verbstress/internal/node/cuda, verbstress/verbs]
          deny: *upward
        portable:
          list-mode: lax
          files: ["${base-path}/scenarios/**", "${base-path}/results/**", "!$test"]
          allow: [verbstress/scenarios, verbstress/verbs/ibv, verbstress/internal/provider, verbstress/internal/calls]
          deny: *upward
        bindings:
          list-mode: lax
          files: ["${base-path}/verbs/**", "${base-path}/internal/{exit,modelled,optional,pause,preload,provider,shell,units,version}/**", "!$test"]
          allow: [verbstress/verbs/ibv, verbstress/internal/modelled, verbstress/internal/provider]
          deny: *upward
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    presets: [comments, std-error-handling]
    rules:
      # cgo's pointer checks expand to code that these gocritic checks misread.
      - path: ^(verbs|internal/node/(pump|caller|inject|histogram|cuda)|internal/stock)/
        linters: [gocritic]
        text: dupSubExpr|dupImport|underef
      # QPs are queue pairs, not queries per second.
      - linters: [revive]
        text: "var-naming: .*QPs.* should be .*QPS"

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [verbstress]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
