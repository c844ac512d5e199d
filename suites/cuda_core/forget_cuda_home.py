"""Keeps a test that hides CUDA_HOME, as those of the build hooks do, from hiding it from the tests after it.

It leaves that answer in pathfinder's cache. Whatever ran next on the same worker would skip, so the skips would change
from night to night with the order of the tests.
"""

import sys
from collections.abc import Iterator

import pytest

# Not among the suite's arguments, which a farm.toml may replace.
pytest_plugins = ["ipc_patience"]


@pytest.fixture(autouse=True)
def forget_cuda_home() -> Iterator[None]:
    yield
    # Tests may have put a mock in its place, and early releases lack it.
    lookup = getattr(sys.modules.get("cuda.pathfinder"), "get_cuda_path_or_home", None)
    if clear := getattr(lookup, "cache_clear", None):
        clear()
