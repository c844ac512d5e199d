- id: farm-lint
  name: farm lint
  description: Finds test code that would hide a regression behind a skip or an xfail.
  entry: farm lint
  language: python
  types: [python]
  files: (^|/)(tests?|testing|[^/]*test_helpers)/|(^|/)(conftest|test_[^/]*|[^/]*_test)\.py$
  require_serial: true
