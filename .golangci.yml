version: "2"
linters:
  default: standard
  enable: [errorlint, gocritic, misspell, revive, unconvert, unparam]
  settings:
    misspell:
      ignore-rules: [rela] # an ELF table
    staticcheck:
      # The defaults, and not the advice to drop an embedded field's name, which often says whose method it is.
      checks: [all, -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022, -QF1008]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
