"""What the project around a file declares: its dependencies, how tests are named, and whether xfail is strict."""

import configparser
import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from orchestrator.audit.claims.kinds.packages import distribution
from orchestrator.model.errors import BadInput
from pytest_cuda_farm.work.strays import Naming

TEST_GROUPS = ("test", "tests", "testing")
EXTRAS = ("project", "optional-dependencies")
PYTEST_TABLES: dict[str, list[tuple[str, ...]]] = {
    # In pytest's own order of precedence.
    "pytest.toml": [("pytest",)],
    ".pytest.toml": [("pytest",)],
    "pytest.ini": [("pytest",)],
    ".pytest.ini": [("pytest",)],
    "pyproject.toml": [("tool", "pytest", "ini_options"), ("tool", "pytest")],
    "tox.ini": [("pytest",)],
    "setup.cfg": [("tool:pytest",)],
}
TRUE = {"true", "t", "yes", "y", "on", "1"}


@dataclass(frozen=True)
class Project:
    dependencies: dict[str, str] = field(default_factory=dict)
    """Those that every test run has, each with the key that declares it."""
    strict_xfail: bool = False
    naming: Naming = field(default_factory=Naming)


class Projects:
    """Reads each folder's files once. A folder inherits from its parent whatever it doesn't declare."""

    def __init__(self) -> None:
        self._known: dict[Path, Project] = {}

    def of(self, file: Path) -> Project:
        return self._at(Path(os.path.abspath(file)).parent)

    def _at(self, folder: Path) -> Project:
        if folder not in self._known:
            project = Project() if folder == folder.parent else self._at(folder.parent)
            if os.path.isfile(folder / "pyproject.toml"):
                project = replace(project, dependencies=dict(_dependencies(_load(folder / "pyproject.toml"))))
            if (options := _pytest_options(folder)) is not None:
                project = replace(project, strict_xfail=_is_strict(options), naming=_naming(options))
            self._known[folder] = project
        return self._known[folder]


def _load(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix == ".toml":
            return tomllib.loads(text)
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(text, path.name)
    except (OSError, ValueError, RecursionError, configparser.Error) as error:
        raise BadInput(f"{path}: can't be read, so the files under it weren't checked: {error}") from error
    return {name: dict(parser[name]) for name in parser.sections()}


def _value(table: object, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _pytest_options(folder: Path) -> dict[str, Any] | None:
    for name, places in PYTEST_TABLES.items():
        if os.path.isfile(folder / name):
            document = _load(folder / name)
            for place in places:
                if isinstance(options := _value(document, *place), dict):
                    return options
            if "pytest" in name:
                return {}
    return None


def _naming(options: dict[str, Any]) -> Naming:
    given = {part: options[key] for part in Naming._fields if (key := f"python_{part}") in options}
    return Naming(
        **{part: list(map(str, it)) if isinstance(it, list) else str(it).split() for part, it in given.items()}
    )


def _is_strict(options: dict[str, Any]) -> bool:
    override = re.search(r"(?:xfail_strict|strict_xfail)=(\w+)", str(options.get("addopts")))
    values = [override and override[1], *(options.get(key) for key in ("strict_xfail", "xfail_strict", "strict"))]
    return str(next((value for value in values if value is not None), False)).lower() in TRUE


def _dependencies(document: dict[str, Any]) -> Iterator[tuple[str, str]]:
    tables = [EXTRAS, ("dependency-groups",)]
    pending = [*((*table, name) for table in tables for name in TEST_GROUPS), ("project", "dependencies")]
    for place in pending:
        entries = _value(document, *place)
        for entry in entries if isinstance(entries, list) else []:
            included = ("dependency-groups", str(_value(entry, "include-group")))
            if isinstance(entry, dict) and included not in pending:
                pending.append(included)
            elif requirement := _unconditional(entry):
                yield distribution(requirement.name), ".".join(place)
                if distribution(requirement.name) == distribution(str(_value(document, "project", "name"))):
                    extras = ((*EXTRAS, extra) for extra in sorted(requirement.extras))
                    pending += [extra for extra in extras if extra not in pending]


def _unconditional(entry: object) -> Requirement | None:
    """A requirement with a marker is rightly absent on some platforms."""
    try:
        requirement = Requirement(str(entry))
    except InvalidRequirement:
        return None
    return None if requirement.marker else requirement
