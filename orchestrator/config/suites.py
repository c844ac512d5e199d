"""Finds and loads suite files, and lays farm.toml's `[suite.NAME]` tables over the built-in ones."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.config.files import load_toml, path_from, read_toml, suggest, validate
from orchestrator.config.folders import SUITES
from orchestrator.model.errors import BadInput
from orchestrator.model.suite import Suite

Table = dict[str, Any]

KEPT = "..."
"""In a list of farm.toml, stands for the entries of the suite's file."""
_GUARDS = ("leave_out", "never_lift")
"""These lists protect the GPU, so farm.toml can only add to them."""


class Changes(NamedTuple):
    """The `[suite.NAME]` tables of a farm.toml."""

    tables: dict[str, Table]
    file: Path

    def check(self) -> None:
        for name in self.tables:
            if name not in built_in_suites():
                hint = suggest(name, built_in_suites())
                raise BadInput(f"{self.file}: suite.{name}: no built-in suite has this name; {hint}")
            _changed(name, self)


def built_in_suites() -> list[str]:
    return sorted(path.stem for path in SUITES.glob("*.toml"))


def load_suite(name_or_file: str, folder: Path, changes: Changes | None = None) -> Suite:
    """A built-in suite by name, or a suite file relative to `folder`."""
    if name_or_file in built_in_suites():
        if changes and name_or_file in changes.tables:
            return _changed(name_or_file, changes)
        path = SUITES / f"{name_or_file}.toml"
    else:
        path = path_from(folder, name_or_file)
        if path.suffix.lower() != ".toml" and not path.is_file():
            hint = suggest(name_or_file, built_in_suites())
            raise BadInput(f"suite {name_or_file!r} is neither built in nor a .toml file; {hint}")
    return _anchored(load_toml(path, Suite), path.parent, {})


def _anchored(suite: Suite, folder: Path, elsewhere: dict[str, Path]) -> Suite:
    """With absolute paths. They start at `folder`, but for the keys of `[source]` that were given `elsewhere`."""
    if suite.source is None:
        return suite
    given = suite.source.model_dump(include={"path", "support", "git"})
    paths = {key: path_from(elsewhere.get(key, folder), path) for key, path in given.items() if path}
    absolute: dict[str, object] = {key: path.resolve() for key, path in paths.items() if key != "git"}
    if "git" in paths and os.path.isdir(paths["git"]):
        absolute["git"] = str(paths["git"].resolve())
    return suite.model_copy(update={"source": suite.source.model_copy(update=absolute)})


def _changed(name: str, changes: Changes) -> Suite:
    own, table, place = read_toml(SUITES / f"{name}.toml"), changes.tables[name], f"suite.{name}"
    if table.get("name", name) != name:
        raise BadInput(f"{changes.file}: {place}.name: history is kept under the name; add a variant instead")
    source = table["source"] if isinstance(table.get("source"), dict) else {}
    if "path" in source and "git" in own.get("source", {}):
        fix = f"give the repository's folder as git, or a working tree with --source {name}=PATH"
        raise BadInput(f"{changes.file}: {place}.source.path: this suite's tests come from git; {fix}")
    if "subdir" in source:
        # A folder that the user names is taken at their word.
        own.get("source", {}).pop("find_package", None)
    suite = validate(_merged(own, table), Suite, str(changes.file), within=place)
    return _anchored(suite, SUITES, dict.fromkeys(source, changes.file.absolute().parent))


def _merged(own: object, change: object, key: str = "") -> object:
    if isinstance(change, dict):
        earlier = own if isinstance(own, dict) else {}
        return earlier | {name: _merged(earlier.get(name), value, name) for name, value in change.items()}
    if not isinstance(change, list):
        return change
    kept = own if isinstance(own, list) else []
    if KEPT not in change and (key in _GUARDS or any(isinstance(entry, dict) for entry in change)):
        return change + kept
    return [each for entry in change for each in (kept if entry == KEPT else [entry])]
