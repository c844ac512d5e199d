"""Reads what frozen wheels and source folders are and need, without running their code."""

import re
import tomllib
import zipfile
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import Any, NamedTuple

from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from orchestrator.environments.sources.snapshots import is_project
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.model.errors import Unavailable

_EXTRA_MARKER = re.compile(r"""\bextra *== *['"]([^'"]+)['"]""")
_WHEEL_PLATFORMS = {"linux-64": ("linux", "x86_64"), "linux-aarch64": ("linux", "aarch64"), "win-64": ("win", "amd64")}


class LocalPackage(NamedTuple):
    name: str
    path: Path
    version: str | None
    requires: tuple[str, ...] | None
    """None where only a build would tell."""
    extras: dict[str, tuple[str, ...]] | None
    """What each extra adds, by its normalised name. Likewise."""


def local_packages(path: Path, target: Target) -> list[LocalPackage]:
    """A folder of wheels gives the newest of each name that fits the target."""
    if is_project(path):
        return [read_package(path)]
    wheels = [path] if path.is_file() else list(path.glob("*.whl"))
    if not wheels:
        raise Unavailable(f"{path} is neither a wheel nor a folder with wheels, pyproject.toml or setup.py")
    try:
        fitting = sorted((wheel for wheel in wheels if _fits(wheel, target)), key=_version)
    except InvalidWheelFilename as error:
        raise Unavailable(str(error)) from error
    if not fitting:
        names = ", ".join(sorted(wheel.name for wheel in wheels))
        raise Unavailable(f"no wheel fits {target.platform} and Python {target.python} among {names}")
    return list({package.name: package for package in map(read_package, fitting)}.values())


def read_package(path: Path) -> LocalPackage:
    return _read_project(path) if path.is_dir() else _read_wheel(path)


def read_pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
    except ValueError as error:
        raise Unavailable(f"{file}: not valid TOML: {error}") from error


def _read_project(folder: Path) -> LocalPackage:
    project = read_pyproject(folder).get("project", {})
    static = project and "dependencies" not in project.get("dynamic", ())
    requires = tuple(project.get("dependencies", ())) if static else None
    extras = {str(canonicalize_name(name)): tuple(it) for name, it in project.get("optional-dependencies", {}).items()}
    tells_extras = project and "optional-dependencies" not in project.get("dynamic", ())
    name = canonicalize_name(project.get("name", folder.name))
    return LocalPackage(name, folder, project.get("version"), requires, extras if tells_extras else None)


def _read_wheel(path: Path) -> LocalPackage:
    try:
        with zipfile.ZipFile(path) as wheel:
            (entry,) = [name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
            headers = BytesHeaderParser().parsebytes(wheel.read(entry))
    except (zipfile.BadZipFile, ValueError, OSError) as error:
        raise Unavailable(f"{path.name} isn't a whole wheel; build or download it again") from error
    name, version, _, _ = parse_wheel_filename(path.name)
    requires = tuple(headers.get_all("Requires-Dist", ()))
    provided = map(canonicalize_name, headers.get_all("Provides-Extra", ()))
    return LocalPackage(name, path, str(version), requires, {extra: _of_extra(extra, requires) for extra in provided})


def _of_extra(extra: str, requires: tuple[str, ...]) -> tuple[str, ...]:
    """A wheel marks them with `extra == …`, which here gives way to a condition that always holds."""

    def settled(found: re.Match[str]) -> str:
        return 'python_version >= "3"' if canonicalize_name(found[1]) == extra else found[0]

    return tuple(text for entry in requires if (text := _EXTRA_MARKER.sub(settled, entry)) != entry)


def _version(wheel: Path) -> Version:
    return parse_wheel_filename(wheel.name)[1]


def _fits(wheel: Path, target: Target) -> bool:
    tags = parse_wheel_filename(wheel.name)[3]
    system, machine = _WHEEL_PLATFORMS[target.platform]
    named = {tag.platform.removeprefix("many") for tag in tags}
    fitting = {platform for platform in named if platform.startswith(system) and platform.endswith(machine)}
    platforms = [*fitting, *(f"many{platform}" for platform in fitting), "any"]
    version = Version(target.python_version).release
    own = cpython_tags(version, [target.python_abi], platforms)
    return not tags.isdisjoint([*own, *compatible_tags(version, target.python_abi.removesuffix("t"), platforms)])
