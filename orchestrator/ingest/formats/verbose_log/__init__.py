"""The log of `pytest -v`, as CI services save it."""
