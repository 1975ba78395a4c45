version: "2"
linters:
  default: standard
  enable: [depguard, errorlint, gocritic, misspell, revive, unconvert, unparam]
  settings:
    # Imports run one way: cmd -> internal -> scripts, driver -> stacks. Tests may also use internal/testproc.
    depguard:
      rules:
        stacks:
          files: ["${config-path}/stacks/**"]
          list-mode: lax
          allow: [pmprof/stacks, pmprof/internal/testproc]
          deny: [{pkg: pmprof/, desc: stacks is the lowest layer}]
        driver:
          files: ["${config-path}/driver/**"]
          list-mode: lax
          allow: [pmprof/driver, pmprof/stacks, pmprof/internal/testproc]
          deny: [{pkg: pmprof/, desc: driver imports only stacks}]
        scripts:
          files: ["${config-path}/scripts/**", "!$test"]
          list-mode: lax
          allow: [pmprof/scripts, pmprof/stacks]
          deny: [{pkg: pmprof/, desc: scripts imports only stacks}]
        product:
          files: ["!$test"]
          deny:
            - {pkg: pmprof/internal/testproc, desc: it is for tests alone}
        internal:
          files: ["${config-path}/internal/**"]
          deny: [{pkg: pmprof/cmd, desc: cmd is the highest layer}]
    misspell:
      ignore-rules: [rela] # an ELF table
    staticcheck:
      # The defaults, and not the advice to drop an embedded field's name, which often says whose method it is.
      checks: [all, -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022, -QF1008]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
