"""Puts the payload and the plugin where another interpreter can run them."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import pytest_cuda_farm

from .order import CODE_FOLDER, ENTRY, PACKAGE, SOURCE_FOLDER, SPARE_FOLDER, Order
from .runner.watchdog import ProbeProcess

__all__ = ["ENTRY", "probe", "stage"]

ENTRY_SCRIPT = f'''\
"""Starts the payload of a cuda-farm job."""

if __name__ == "__main__":
    import os
    import sys

    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [os.path.join(folder, "{CODE_FOLDER}"), *(entry for entry in sys.path if entry != folder)]
    from {PACKAGE}.entry import main

    sys.exit(main(folder, sys.argv[1:]))
'''


def stage(folder: Path, order: Order) -> None:
    """Afterwards `python <folder>/<ENTRY>` runs the job, wherever the folder has been moved."""
    (folder / SOURCE_FOLDER).mkdir(parents=True, exist_ok=True)
    order.write(folder)
    (folder / ENTRY).write_text(ENTRY_SCRIPT, encoding="utf-8")
    # pytest searches upwards for its configuration. This ends the search just above the source.
    (folder / "pytest.ini").write_text("[pytest]\n", encoding="utf-8")
    _copy_package(Path(__file__).parent, folder / CODE_FOLDER / PACKAGE)
    # First on the job's path, so it wins over any version that the environment has.
    _copy_package(Path(pytest_cuda_farm.__file__).parent, folder / CODE_FOLDER / pytest_cuda_farm.__name__)
    _copy_spares(folder / CODE_FOLDER / SPARE_FOLDER)


def probe(python: str = sys.executable) -> dict[str, Any]:
    """The facts of an interpreter, under this process's variables. Empty if it isn't Python 3.10 or later."""
    python = os.path.abspath(shutil.which(python) or python)  # not resolved: a venv's interpreter is a symlink
    with tempfile.TemporaryDirectory(prefix="farm-probe-") as name:
        folder = Path(name)
        stage(folder, Order())
        return ProbeProcess(folder, folder / "facts", dict(os.environ), python=python).wait()


def _copy_package(package: Path, target: Path) -> None:
    """Bytecode comes along to save start-up time, but not the half-written files of another process."""
    shutil.copytree(package, target, ignore=shutil.ignore_patterns("*.pyc.*"), dirs_exist_ok=True)


def _copy_spares(spare: Path) -> None:
    """The farm's own copies of what the probe needs, for environments that lack them."""
    pathfinder, nvml = (importlib.util.find_spec(name) for name in ("cuda.pathfinder", "pynvml"))
    assert pathfinder and pathfinder.origin and nvml and nvml.origin, "both are dependencies of the farm"
    _copy_package(Path(pathfinder.origin).parent, spare / "cuda" / "pathfinder")
    shutil.copy2(nvml.origin, spare)
