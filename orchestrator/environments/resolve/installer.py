"""The commands that install a lock inside its environment, and the bindings that a source folder is built against.

Code that is compiled against the bindings needs the `cuda.h` from which they were generated. It then runs on any
toolkit of that major, so the environment's own may be older.
"""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.environments.resolve.wheels import UV_OPTIONS, pin_lines, published_pins
from orchestrator.environments.sources.local_packages import read_package, read_pyproject
from orchestrator.environments.toolkit.layout import Layout
from orchestrator.environments.toolkit.recipes import Target, minor_of
from orchestrator.environments.tools import Command
from orchestrator.model.job import Lock

BINDINGS = "cuda-bindings"

_DECLARATIONS = "cuda/bindings/cydriver.pxd"
_MENTION = re.compile(rb"cuda[-_.]bindings")
_LAST_PATCH = 30
# Makes one toolkit of the wheels in a folder and of further toolkits. The first to have a file gives it.
# Files are linked one by one, since headers reach each other through `..`. Windows lets few users make links.
_GATHER = """
import os, pathlib, shutil, sys
home, wheels, *others = map(pathlib.Path, sys.argv[1:])
link = shutil.copyfile if os.name == "nt" else os.symlink
for part in [*sorted(wheels.glob("nvidia/*")), *others]:
    for folder, _, names in os.walk(part.absolute(), followlinks=True):
        for file in (pathlib.Path(folder, name) for name in names if not name.startswith("__init__.")):
            place = home / file.relative_to(part.absolute())
            if file.exists() and not place.exists():
                place.parent.mkdir(parents=True, exist_ok=True)
                link(file, place)
"""
_WRITE = "import pathlib, sys; pathlib.Path(sys.argv[1]).write_text(sys.argv[2], encoding='utf-8')"


class Against(NamedTuple):
    minor: str
    """Of the headers."""
    constraint: str | None
    """On the build's published bindings. None where the bindings are local."""


def builds_on_bindings(path: Path) -> bool:
    """A backend of the project's own can ask for them as it runs, as cuda-core's does, so its code is read too."""
    if not path.is_dir():
        return False
    folders = read_pyproject(path).get("build-system", {}).get("backend-path", ())
    code = [path / "setup.py", *(file for folder in folders for file in (path / folder).glob("*.py"))]
    return _allowed(path) is not None or any(file.is_file() and _MENTION.search(file.read_bytes()) for file in code)


def build_against(name: str, lock: Lock, target: Target) -> Against | None:
    """None where the local package's build has nothing to do with bindings of the target's major."""
    path, version = lock.local[name], lock.packages.get(BINDINGS)
    if not builds_on_bindings(path):
        return None
    against = None
    if own := lock.local.get(BINDINGS):
        minor = _generated_from(own) or (version and minor_of(version))
        against = Against(minor, None) if minor else None
    elif version:
        against = _published(version, _allowed(path) or SpecifierSet())
    return against if against and against.minor.startswith(f"{target.cuda_major}.") else None


def _published(installed: str, allowed: SpecifierSet) -> Against | None:
    """A project may build on older bindings than it runs on."""
    if allowed.contains(installed, prereleases=True):
        return Against(minor_of(installed), f"{BINDINGS}=={installed}")
    version = Version(installed)
    for minor in (f"{version.major}.{number}" for number in range(version.minor, -1, -1)):
        if any(f"{minor}.{patch}" in allowed for patch in range(_LAST_PATCH)):
            return Against(minor, f"{BINDINGS}=={minor}.*")
    return None


def _allowed(folder: Path) -> SpecifierSet | None:
    for text in read_pyproject(folder).get("build-system", {}).get("requires", ()):
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue  # the build says so
        if canonicalize_name(requirement.name) == BINDINGS:
            return requirement.specifier
    return None


def _generated_from(bindings: Path) -> str | None:
    """A build from between two releases has the version of the first, and may have the header of the second."""
    root = bindings if bindings.is_dir() else zipfile.Path(bindings)
    for file in (root / _DECLARATIONS, root / f"{_DECLARATIONS}.in"):
        if file.is_file() and (found := re.search(rb"\bCUDA_VERSION = (\d\d)(\d\d)\d\b", file.read_bytes())):
            return f"{int(found[1])}.{int(found[2])}"
    return None


@dataclass(frozen=True)
class Installer:
    lock: Lock
    layout: Layout
    uv: str

    def published(self) -> list[Command]:
        layout, pins = self.layout, pin_lines(published_pins(self.lock))
        commands = [self._install("install Python packages", "--compile-bytecode", "--no-deps", *pins)]
        if layout.target.gathers_wheels:
            commands.append(self._python("make CUDA_HOME", _GATHER, layout.cuda_home, layout.site_packages))
        return commands

    def place_of(self, name: str) -> str:
        """Where under the scratch folder `local` expects a copy of the package."""
        return f"local/{name}/{self.lock.local[name].name}"

    def local(self, scratch: PurePath) -> list[Command]:
        return [command for name in self.lock.local for command in self._local(name, scratch)]

    def _local(self, name: str, scratch: PurePath) -> Iterator[Command]:
        lock, target = self.lock, self.layout.target
        options = ["--compile-bytecode", "--no-cache", "--no-sources"]
        extras = f"[{','.join(lock.extras[name])}]" if name in lock.extras else ""
        options += [] if extras or read_package(lock.local[name]).requires is None else ["--no-deps"]
        # A frozen folder has no git history from which setuptools-scm could take the version.
        variables = {
            f"SETUPTOOLS_SCM_PRETEND_VERSION_FOR_{each.upper().replace('-', '_')}": lock.packages.get(each, "0")
            for each in lock.local
        }
        if lock.local[name].is_dir() and not (lock.local[name] / "PKG-INFO").is_file():
            # hatch-vcs, and a setup.py, don't tell it the project's name. An sdist's PKG-INFO tells the true version.
            variables["SETUPTOOLS_SCM_PRETEND_VERSION"] = lock.packages.get(name, "0")
        against = build_against(name, lock, target)
        if against and against.minor != target.cuda:
            wheels, home = scratch / f"headers-{against.minor}", scratch / f"cuda-{against.minor}"
            task = f"get the headers of CUDA {against.minor}, which {name} needs with these {BINDINGS}"
            yield self._install(task, "--no-cache", f"--target={wheels}", target.header_wheels(against.minor))
            yield self._python(task, _GATHER, home, wheels, self.layout.cuda_home)
            variables |= {"CUDA_HOME": str(home), "CUDA_PATH": str(home)}
        if against and name != BINDINGS:
            file = scratch / f"constraints-{name}.txt"
            yield self._python(f"choose the {BINDINGS} for {name}", _WRITE, file, self._constraint(against, scratch))
            # uv splits this option at spaces, and a URL has none.
            options.append(f"--build-constraints={file.as_uri()}")
        install = self._install(f"install {name}", *options, f"{scratch / self.place_of(name)}{extras}")
        yield Command(install.task, install.words, variables)

    def _constraint(self, against: Against, scratch: PurePath) -> str:
        return against.constraint or f"{BINDINGS} @ {(scratch / self.place_of(BINDINGS)).as_uri()}"

    def _install(self, task: str, *words: str) -> Command:
        return Command(task, [self.uv, *UV_OPTIONS, "pip", "install", "--python", str(self.layout.python), *words])

    def _python(self, task: str, code: str, *arguments: str | PurePath) -> Command:
        return Command(task, [str(self.layout.python), "-I", "-c", code, *map(str, arguments)])
