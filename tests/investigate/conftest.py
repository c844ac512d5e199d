import subprocess

import pytest
from uv import find_uv_bin

from orchestrator.environments.indexes import Indexes
from orchestrator.environments.interpreter import PYTEST_PACKAGES
from orchestrator.environments.resolve.conda import install_conda, solve_conda
from tests.support.docker_engine import PLATFORM, config_in, shared_cache  # noqa: F401
from tests.support.interpreter import PYTHON

OLDEST_AND_NEWEST = [pytest.param(minor, marks=pytest.mark.indexes) for minor in ("3.10", "3.13")]


@pytest.fixture(params=["own", *OLDEST_AND_NEWEST])
def python(request, tmp_path):
    """Tracing and line numbers differ between the Pythons that jobs may use."""
    if request.param == "own":
        return PYTHON
    request.getfixturevalue("shared_cache")
    indexes, prefix = Indexes.of(config_in(tmp_path)), tmp_path / "python"
    install_conda(solve_conda([f"python={request.param}"], PLATFORM, indexes), PLATFORM, prefix, indexes)
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", prefix / "bin/python", *PYTEST_PACKAGES]
    subprocess.run(install, env=indexes.local_variables(), check=True)
    return prefix / "bin/python"
