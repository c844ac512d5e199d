"""Finds and loads suite files."""

import os
from pathlib import Path

from orchestrator.config.files import load_toml, path_from, suggest
from orchestrator.config.shipped import SUITES
from orchestrator.model.errors import BadInput
from orchestrator.model.suite import Suite


def built_in_suites() -> list[str]:
    return sorted(path.stem for path in SUITES.glob("*.toml"))


def load_suite(name_or_file: str, folder: Path) -> Suite:
    """A built-in suite by name, or a suite file relative to `folder`."""
    if name_or_file in built_in_suites():
        path = SUITES / f"{name_or_file}.toml"
    else:
        path = path_from(folder, name_or_file)
        if path.suffix.lower() != ".toml" and not path.is_file():
            hint = suggest(name_or_file, built_in_suites())
            raise BadInput(f"suite {name_or_file!r} is neither built in nor a .toml file; {hint}")
    suite = load_toml(path, Suite)
    if suite.source is None:
        return suite
    folders = {"path": suite.source.path, "support": suite.source.support}
    absolute: dict[str, object] = {key: path_from(path.parent, it).resolve() for key, it in folders.items() if it}
    if suite.source.git and os.path.isdir(repository := path_from(path.parent, suite.source.git)):
        absolute["git"] = str(repository.resolve())
    return suite.model_copy(update={"source": suite.source.model_copy(update=absolute)})
