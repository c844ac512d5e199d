"""Finds the folder where a checkout keeps a suite's package, for one CUDA major."""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from orchestrator.config.suites import built_in_suites
from orchestrator.model.environment import CUDA_MAJORS
from orchestrator.model.errors import Unavailable
from orchestrator.model.suite import MAJOR_PLACEHOLDER, Suite

_DEPTHS = ("*", "*/*", ".")
_MAJOR_IN_PATH = re.compile(r"(?<![\d.])([1-9]\d)(?!\d)")
_MAJOR_IN_REQUIREMENT = re.compile(r"(?:-cu|cuda-toolkit(?:\[[^]]*\])? *[=~>]= *)([1-9]\d)")
_MAX_LISTED = 12


class PackageFolder(NamedTuple):
    path: str
    """Relative to the checkout's root."""
    major: str | None = None
    """The one CUDA major that it serves, where it tells."""


def find_folder(root: Path, suite: Suite, majors: Sequence[str] = ()) -> PackageFolder:
    """`majors` are those that the job may be for, the likeliest first. Without any, the newest folder is taken."""
    subdir = suite.source.subdir if suite.source else "."
    folders = package_folders(root, suite)
    if not folders and (root / subdir).is_dir():
        _refuse_other_major(root, suite, majors)
        return PackageFolder(subdir)
    served = sorted({folder.major for folder in folders if folder.major}, reverse=True)
    major = next((major for major in majors or served if major in served), None)
    fitting = [folder for folder in folders if major and folder.major == major]
    # One folder without a major in its name is all that a checkout has to offer, whatever it requires.
    fitting = fitting or [folder for folder in folders if not _MAJOR_IN_PATH.search(folder.path)]
    if len(fitting) > 1:
        fitting = [folder for folder in fitting if PurePath(folder.path) == PurePath(subdir)]
    if len(fitting) != 1:
        raise Unavailable(_not_found(root, suite, majors, folders))
    return fitting[0]


def package_folders(root: Path, suite: Suite) -> list[PackageFolder]:
    """Those nearest to the root, and deeper ones for other majors. None is from a repository inside this one."""
    folders: list[PackageFolder] = []
    for depth in _DEPTHS if suite.source and suite.source.find_package else ():
        found = [
            _described(folder, root)
            for folder in _projects(root, depth)
            if is_package(folder, suite) and not _is_apart(folder, root)
        ]
        served = {None, *(folder.major for folder in folders)}
        folders += [it for it in found if not folders or (it.major not in served and it.path != ".")]
    return folders


def check_test_target(root: Path, suite: Suite, user_arguments: Sequence[str]) -> None:
    """Where a repository has moved its tests, pytest would only say that it can't find the path."""
    table, arguments = suite.source, suite.pytest.args
    if not (table and table.git and arguments) or suite.install.setup or "--pyargs" in (*arguments, *user_arguments):
        return
    start, target = root / table.subdir, arguments[0]

    def exists(word: str) -> bool:
        return os.path.exists(start / word.partition("::")[0].replace("{source}", str(root)))

    # The user's paths replace the suite's.
    if target.startswith(("-", "@")) or exists(target) or any(map(exists, user_arguments)):
        return
    holding = {file.parent.relative_to(root) for file in root.rglob("test_*.py")}
    tops = (folder for folder in holding if holding.isdisjoint(folder.parents))
    there = [it.as_posix() for it in sorted(tops, key=lambda it: (not it.is_relative_to(table.subdir), it))]
    prefix = f"suite.{suite.name}." if suite.name in built_in_suites() else ""
    raise Unavailable(
        f"the source has no path {target!r} in {table.subdir}, where suite {suite.name} looks for its tests; "
        f"test files lie in {_listed(there)}. If they have moved, set {prefix}pytest.args or {prefix}source.subdir"
        f" in {'farm.toml' if prefix else 'the suite file'}"
    )


def _refuse_other_major(root: Path, suite: Suite, majors: Sequence[str]) -> None:
    """For a `subdir` that the user gave. Only the name of the package's own folder counts."""
    wanted = [major for major in majors if major in CUDA_MAJORS]
    if not (wanted and suite.source and suite.source.package):
        return
    subdir = PurePath(suite.source.subdir)
    for folder in (subdir, *subdir.parents):
        named = [major for major in _MAJOR_IN_PATH.findall(folder.name) if major in CUDA_MAJORS]
        is_other = named and set(named).isdisjoint(wanted)
        if is_other and project_name(root / folder) == canonicalize_name(suite.source.package):
            example = subdir.as_posix().replace(named[0], MAJOR_PLACEHOLDER)
            raise Unavailable(
                f"has the tests for CUDA {named[0]} in {subdir.as_posix()}, but the job is for CUDA {wanted[0]}. "
                f'Set subdir = "{example}" under {_source_table(suite)}'
            )


def is_package(folder: Path, suite: Suite) -> bool:
    table = suite.source
    return bool(table and table.find_package and project_name(folder) == canonicalize_name(table.package or ""))


def project_name(folder: Path) -> str | None:
    name = _project(folder).get("name")
    return canonicalize_name(name) if isinstance(name, str) else None


def _project(folder: Path) -> dict[str, Any]:
    """A checkout may hold templates and broken samples, which are no projects."""
    try:
        project = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8-sig")).get("project")
    except (OSError, ValueError):
        return {}
    return project if isinstance(project, dict) else {}


def _projects(root: Path, depth: str) -> list[Path]:
    return sorted(file.parent for file in root.glob(f"{depth}/pyproject.toml"))


def _is_apart(folder: Path, root: Path) -> bool:
    steps = folder.relative_to(root)
    above = (root / outer for outer in steps.parents[:-1])
    return any(step.startswith(".") for step in steps.parts) or any((outer / ".git").exists() for outer in above)


def _described(folder: Path, root: Path) -> PackageFolder:
    path, project = folder.relative_to(root).as_posix(), _project(folder)
    requirements = str([project.get("dependencies"), project.get("optional-dependencies")])
    majors = set(_MAJOR_IN_PATH.findall(path) or _MAJOR_IN_REQUIREMENT.findall(requirements))
    return PackageFolder(path, majors.pop() if len(majors) == 1 else None)


def _not_found(root: Path, suite: Suite, majors: Sequence[str], folders: list[PackageFolder]) -> str:
    assert suite.source, "without a source table, the root is the folder"
    table = suite.source
    wanted = f"no folder {table.subdir}"
    if table.find_package:
        package = f"whose pyproject.toml names {table.package}" + (f" for CUDA {majors[-1]}" if majors else "")
        wanted = f"no single folder {package}" if folders else f"{wanted}, and none {package}"
    there = [folder.path for folder in folders] or [
        f"{path.name} ({name})" if (name := project_name(path)) else path.name
        for path in sorted(root.iterdir(), key=lambda path: (not project_name(path), path.name))
        if path.is_dir() and not path.name.startswith(".")
    ]
    return (
        f"holds {wanted}, which suite {suite.name} needs; it has {_listed(there)}. "
        f"If the tests have moved, set subdir under {_source_table(suite)}; {MAJOR_PLACEHOLDER} in it is the CUDA major"
    )


def _listed(folders: Sequence[str]) -> str:
    return ", ".join([*folders[:_MAX_LISTED], *(["…"] if folders[_MAX_LISTED:] else [])]) or "no folders"


def _source_table(suite: Suite) -> str:
    return f"[suite.{suite.name}.source] in farm.toml" if suite.name in built_in_suites() else "[source]"
