"""An interpreter that is used as it is: what it holds, and the variables that make it work."""

import json
import os
import re
import site
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from orchestrator.config.folders import Home
from orchestrator.environments.cache import digest
from orchestrator.environments.indexes import basic_variables, inherited
from orchestrator.environments.sources.checkouts import source_for
from orchestrator.environments.tools import complaint
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import JobSpec, Lock

PYTEST_PACKAGES = ("pytest", "pytest-xdist", "pytest-json-report")

KEPT_VARIABLES = (
    *("PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONUTF8", "VIRTUAL_ENV", "PYENV_ROOT", "PYENV_VERSION", "CONDA_PREFIX"),
    *("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CUDA_HOME", "CUDA_PATH", "CC", "CXX"),
)
# Most metadata folders carry name and version in their own name, which saves parsing hundreds of files.
_LIST_PACKAGES = """
import sys
sys.path[:] = filter(None, sys.path)
import json, os
found = [
    name.rpartition(".")[0].split("-")[:2]
    for folder in reversed(sys.path) if os.path.isdir(folder)
    for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")) and "-" in name
]
print("\\n" + json.dumps([sys.version, found]))
"""


def interpreter_variables(python: Path) -> dict[str, str]:
    variables = basic_variables() | inherited(KEPT_VARIABLES)
    variables["PATH"] = os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)])
    # The job has a home and a current folder of its own, so these must no longer depend on either.
    variables["PYTHONUSERBASE"] = site.getuserbase()
    if folders := os.environ.get("PYTHONPATH"):
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, filter(None, folders.split(os.pathsep))))
    return variables


def lock_interpreter(spec: JobSpec, python: Path, home: Home, say: Callable[[str], None]) -> Lock:
    version, packages = _contents(python)
    if missing := [name for name in PYTEST_PACKAGES if name not in packages]:
        raise Unavailable(f"{python} lacks {', '.join(missing)}; run {python} -m pip install {' '.join(missing)}")
    check_xdist(packages, str(python), f"run {python} -m pip install --upgrade pytest-xdist")
    return Lock(key=digest(python, version, packages), packages=packages, source=source_for(spec, packages, home, say))


def check_xdist(packages: Mapping[str, str], holder: str, fix: str) -> None:
    """The payload's schedulers build on the work stealing that came with 3.2."""
    version = packages.get("pytest-xdist", "")
    if re.match(r"([12]\.|3\.[01]\b)", version):
        raise Unavailable(f"{holder} has pytest-xdist {version}, but the farm needs 3.2 or later; {fix}")


def _contents(python: Path) -> tuple[str, dict[str, str]]:
    try:
        done = subprocess.run(
            [python, "-c", _LIST_PACKAGES],
            env=interpreter_variables(python),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=120,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"{python} can't be run: {error}") from error
    try:
        version, found = json.loads(done.stdout.splitlines()[-1])
    except (ValueError, IndexError, TypeError) as error:
        raise Unavailable(f"{python} doesn't work as a Python interpreter. {complaint(done.stderr)}".strip()) from error
    return version, {canonicalize_name(name): release for name, release in found}
