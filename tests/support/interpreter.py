"""An interpreter that holds little more than a job needs.

The tests start about a thousand pytest processes. In this environment, each would load every tool's plugin first.
"""

import atexit
import shutil
import sysconfig
import tempfile
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement


def top_level_paths(name):
    """Of a distribution, and of all that it requires."""
    found = distribution(name)
    paths = {
        Path(found.locate_file(file.parts[0])) for file in found.files if file.parts[0] not in ("..", "__pycache__")
    }
    required = (it for it in map(Requirement, found.requires or ()) if not it.marker or it.marker.evaluate())
    return paths.union(*(top_level_paths(it.name) for it in required))


def make_interpreter(*names):
    folder = Path(tempfile.mkdtemp(prefix="farm-python-"))
    atexit.register(shutil.rmtree, folder)
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for path in set().union(*map(top_level_paths, names)):
        (packages / path.name).symlink_to(path)
    return str(folder / "bin" / "python")


PYTHON = make_interpreter("pytest-xdist", "pytest-json-report", "pytest-rerunfailures")
