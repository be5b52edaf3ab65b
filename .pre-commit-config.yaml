# The hooks use the tools of the `dev` extra, so that they agree with CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
      - id: lint-imports
        name: imports point downward
        entry: lint-imports
        language: system
        files: ^ssdl_ppl/
        pass_filenames: false
