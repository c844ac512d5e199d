"""Keeps the tests of the build hooks from hiding CUDA_HOME from the tests after them.

They unset the variable and leave that answer in pathfinder's cache. Whatever ran next on the same worker then skipped,
so the skips changed from night to night with the order of the tests.
"""

from collections.abc import Iterator

import pytest


@pytest.fixture(autouse=True)
def forget_cuda_home(request: pytest.FixtureRequest) -> Iterator[None]:
    yield
    if request.path.name == "test_build_hooks.py" and (
        cached := getattr(request.module, "get_cuda_path_or_home", None)
    ):
        cached.cache_clear()
