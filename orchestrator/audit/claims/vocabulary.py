"""The tables of `vocabulary.toml`."""

import tomllib
from importlib.resources import files

TABLES = tomllib.loads(files(__package__).joinpath("vocabulary.toml").read_text(encoding="utf-8"))
