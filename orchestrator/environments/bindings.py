"""Which cuda-bindings, and so which CUDA headers, a source folder is built against.

Code that is compiled against the bindings needs the `cuda.h` from which they were generated. It then runs on any
toolkit of that major, so the environment's own may be older.
"""

import re
import zipfile
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.environments.local_packages import read_pyproject
from orchestrator.environments.recipes import Target, minor_of
from orchestrator.model.lock import Lock

BINDINGS = "cuda-bindings"

_DECLARATIONS = "cuda/bindings/cydriver.pxd"
_MENTION = re.compile(rb"cuda[-_.]bindings")
_LAST_PATCH = 30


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
