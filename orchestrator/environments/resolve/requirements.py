"""Decides what a job's Python environment asks for: the suite's packages, with the user's laid over them."""

import os
import re
from codecs import BOM_UTF16_LE
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, filterfalse, product
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from orchestrator.environments.interpreter import PYTEST_PACKAGES
from orchestrator.environments.sources.local_packages import LocalPackage, local_packages, read_pyproject
from orchestrator.environments.sources.package_folders import project_name
from orchestrator.environments.sources.snapshots import SOURCE_PLACEHOLDER, split_extras
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.tools import redact
from orchestrator.model.errors import BadInput, Unavailable
from orchestrator.model.job import JobSpec, Source

PAYLOAD_PACKAGES = (*PYTEST_PACKAGES, "cuda-pathfinder", "nvidia-ml-py")

_IMPORT = re.compile(r"^[ \t]*(?:import|from) +(\w+)", re.MULTILINE)

_Trail = tuple[tuple[str, str], ...]
"""The packages and extras that are being expanded, since extras may include each other."""


class Wishes(NamedTuple):
    requirements: list[str]
    local: dict[str, LocalPackage]
    extras: dict[str, tuple[str, ...]]
    """As in a lock."""


def wishes_of(spec: JobSpec, target: Target, source: Source | None, pins: Sequence[str]) -> Wishes:
    """`pins` are the farm's own, which give way to the user's as the suite's do.

    Without a source, what only the source can tell is left out.
    """
    listed = [*spec.suite.install.packages, *(_listed(spec, source) if source else ())]
    places = [split_extras(entry) for entry in (*listed, *spec.with_packages) if _is_path(entry)]
    paths = [(path, extras) for place, extras in places if (path := _locate(place, spec, source))]
    found = [(package, extras) for path, extras in paths for package in local_packages(path, target)]
    local = {package.name: package for package, _ in found}
    users = [entry for entry in spec.with_packages if not _is_path(entry)]
    suites = [entry for entry in listed if not _is_path(entry)]
    if source:
        declared = _declared(spec, source)
        suites += [*declared, *_remembered(spec, source, declared)]
    needed = [entry for package in local.values() for entry in package.requires or ()]
    chosen = {(package.name, str(canonicalize_name(extra))) for package, extras in found for extra in extras}
    _check_extras(chosen, local)
    for name, extra in sorted(chosen):
        suites += _of_extra(local, name, extra, ())
    suites += [each for entry in (*suites, *users, *needed) for each in _through_extras(entry, local, ())]
    untold = [(name, extra) for name, extra in sorted(chosen) if local[name].extras is None]
    overridden = {name_of(entry) for entry in users if _parse(entry).specifier}
    kept = [_loosened(entry) if name_of(entry) in overridden else entry for entry in (*suites, *pins)]
    # A source folder takes its version from the published package that it replaces, if the suite's tests do too.
    tested = spec.suite.source and spec.suite.source.package
    replaced = {name for name, package in local.items() if package.version or name != canonicalize_name(tested or "")}
    requirements = {str(_parse(entry)) for entry in (*PAYLOAD_PACKAGES, *kept, *users, *needed)}
    extras = {name: tuple(extra for other, extra in untold if other == name) for name, _ in untold}
    return Wishes(sorted(entry for entry in requirements if name_of(entry) not in replaced), local, extras)


def _check_extras(chosen: set[tuple[str, str]], local: Mapping[str, LocalPackage]) -> None:
    """An installer would only warn, and the tests that need the extra would skip."""
    for name, extra in sorted(chosen):
        if (known := local[name].extras) is not None and extra not in known:
            fix = f"it has {', '.join(known) or 'none'}. A dependency group goes under [install] groups"
            raise Unavailable(f"{name} has no extra {extra}; {fix}")


def _of_extra(local: Mapping[str, LocalPackage], name: str, extra: str, trail: _Trail) -> Iterator[str]:
    for entry in () if (name, extra) in trail else (local[name].extras or {}).get(extra, ()):
        yield from () if name_of(entry) == name else [entry]
        yield from _through_extras(entry, local, (*trail, (name, extra)))


def _through_extras(entry: str, local: Mapping[str, LocalPackage], trail: _Trail) -> Iterator[str]:
    """What a requirement such as `project[all]` asks for, where the project is local and so no index can tell."""
    outer, name = _parse(entry), name_of(entry)
    for extra in sorted(outer.extras) if name in local else ():
        for inner in map(_parse, _of_extra(local, name, canonicalize_name(extra), trail)):
            if outer.marker:
                inner.marker = Marker(f"({outer.marker}) and ({inner.marker})") if inner.marker else outer.marker
            yield str(inner)


def _listed(spec: JobSpec, source: Source) -> list[str]:
    start = _start(spec, source)
    return [
        entry for file in spec.suite.install.requirements for entry in read_requirements(start / file, source.folder)
    ]


def read_requirements(file: Path, root: Path, trail: tuple[Path, ...] = ()) -> Iterator[str]:
    """With the files that it includes, which must lie under `root`. Hashes and pip's other options are dropped."""
    file, root = file.resolve(), root.resolve()
    if not (file.is_file() and file.is_relative_to(root)):
        raise Unavailable(f"the source has no {os.path.relpath(file, root)}; correct the suite's install.requirements")
    data = b"" if file in trail else file.read_bytes()
    # PowerShell writes UTF-16.
    text = data.decode("utf-16" if data.startswith(BOM_UTF16_LE) else "utf-8-sig", errors="replace")
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        entry = re.sub(r"(^|\s)(#|--hash).*|^(-e|--editable)[ =]*", "", line.strip()).strip()
        if included := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", entry):
            yield from read_requirements(file.parent / included[1], root, (*trail, file))
        elif entry and not entry.startswith("-"):
            yield entry


def check_wishes(spec: JobSpec, origin: str) -> None:
    """Refuses, before a run is stored, what no index could make sense of. `origin` names the suite or its file."""
    install = spec.suite.install
    entries = chain(filterfalse(_is_path, install.packages), *install.releases.values())
    try:
        for entry in () if spec.interpreter else entries:
            _parse(entry)
    except Unavailable as error:
        raise BadInput(f"{origin}: packages: {error}") from error
    _check_pins(spec)
    for name in spec.without_packages:
        try:
            canonicalize_name(name, validate=True)
        except InvalidName as error:
            raise BadInput(f"--without {name!r:.80}: give one package's name, and repeat the option") from error


def _check_pins(spec: JobSpec) -> None:
    """A pin replaces the suite's versions, so one for another major would make the environment's name false."""
    major = spec.environment.cuda_major
    own = [entry for key, overlay in spec.suite.cuda.items() if key == major for entry in overlay.packages]
    for pin, needed in product(map(_parse, spec.environment.pins), map(_parse, filterfalse(_is_path, own))):
        always = not (pin.marker or needed.marker)
        if always and pin.name == canonicalize_name(needed.name) and _are_disjoint(pin.specifier, needed.specifier):
            raise BadInput(
                f"the pin {pin} contradicts {needed}, which suite {spec.suite.name} needs for CUDA {major}; "
                f"drop CUDA {major} from this run or row, or give each major a row with its own pin"
            )


def _are_disjoint(one: SpecifierSet, other: SpecifierSet) -> bool:
    """Ranges that overlap share one of their bounds, a version just above one, or the lowest version."""
    both = one & other
    bounds = [Version(it.version.removesuffix(".*")) for it in both if it.operator != "==="]
    versions = ["0", *map(str, bounds), *(f"{bound.base_version}.0.0.0.1" for bound in bounds)]
    return len(bounds) == len(both) and not any(both.contains(it, prereleases=True) for it in versions)


def name_of(requirement: str) -> str:
    return canonicalize_name(_parse(requirement).name)


def _parse(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise Unavailable(f"{redact(text)!r} isn't a requirement; write it like numpy>=2") from error
    if requirement.url:
        raise Unavailable(f"{redact(text)}: a URL can't be locked; download it and give the file with --with")
    return requirement


def _loosened(text: str) -> str:
    """Without its version, but with its extras."""
    requirement = _parse(text)
    requirement.specifier = Requirement(requirement.name).specifier
    return str(requirement)


def _is_path(entry: str) -> bool:
    return entry.startswith((SOURCE_PLACEHOLDER, ".")) or Path(entry).is_absolute()


def _locate(entry: str, spec: JobSpec, source: Source | None) -> Path | None:
    if Path(entry).is_absolute():
        return Path(entry)
    if source is None:
        if spec.suite.source is None:
            raise Unavailable(f"{entry}: suite {spec.suite.name} has no source; give --source {spec.suite.name}=PATH")
        return None
    inside = entry.removeprefix(SOURCE_PLACEHOLDER)
    path = (_start(spec, source) / entry if inside == entry else source.folder / inside.lstrip("/\\")).resolve()
    if not (path.exists() and path.is_relative_to(source.folder.resolve())):
        raise Unavailable(f"{entry}: the source of suite {spec.suite.name} holds no such file or folder")
    return path


def _start(spec: JobSpec, source: Source) -> Path:
    return source.folder / (spec.suite.source.subdir if spec.suite.source else ".")


def _declared(spec: JobSpec, source: Source) -> list[str]:
    """What the source says that its tests need."""
    install, start = spec.suite.install, _start(spec, source)
    if not (install.groups or install.build_imports):
        return []
    project = read_pyproject(start)
    tables = project.get("project", {}).get("optional-dependencies", {}) | project.get("dependency-groups", {})
    groups = {str(canonicalize_name(name)): entries for name, entries in tables.items()}
    entries = [entry for name in install.groups for entry in _expand(name, groups, ())]
    if install.build_imports:
        wanted = _imported(start / "tests") - set(map(name_of, entries))
        entries += [entry for entry in project.get("build-system", {}).get("requires", ()) if name_of(entry) in wanted]
    # Helpers that the job imports from the source aren't published, and an index may hold a stranger's of that name.
    paths = (path.replace(SOURCE_PLACEHOLDER, str(source.folder)) for path in spec.suite.pytest.pythonpath)
    at_hand = {project_name(start / path) for path in paths} - {project_name(start)}
    return [entry for entry in entries if name_of(entry) not in at_hand]


def _expand(name: str, groups: Mapping[str, Any], trail: tuple[str, ...]) -> Iterator[str]:
    name = canonicalize_name(name)
    if name not in groups or name in trail:
        absent = f"isn't in the source's pyproject.toml, whose groups and extras are {', '.join(groups) or 'none'}"
        problem = "includes itself" if name in trail else absent
        raise Unavailable(f"the dependency group {name} {problem}; correct the suite's install.groups")
    for entry in groups[name]:
        yield from [entry] if isinstance(entry, str) else _expand(entry["include-group"], groups, (*trail, name))


def _imported(folder: Path) -> set[str]:
    texts = (file.read_text(encoding="utf-8", errors="replace") for file in folder.rglob("*.py") if file.is_file())
    return {canonicalize_name(module) for text in texts for module in _IMPORT.findall(text)}


def _remembered(spec: JobSpec, source: Source, declared: list[str]) -> Iterator[str]:
    """What the suite knows of this release, or of any if the source doesn't tell its own. The source's word wins."""
    for versions, entries in spec.suite.install.releases.items():
        if source.release is None or SpecifierSet(versions).contains(source.release, prereleases=True):
            yield from (entry for entry in entries if not any(_rules_out(entry, other) for other in declared))


def _rules_out(entry: str, other: str) -> bool:
    """Whether `entry` refuses the version that `other` pins or starts at."""
    starts = [it.version for it in _parse(other).specifier if it.operator in ("==", "~=", ">=", ">")]
    allowed = _parse(entry).specifier
    return name_of(entry) == name_of(other) and not all(allowed.contains(it.removesuffix(".*"), True) for it in starts)
