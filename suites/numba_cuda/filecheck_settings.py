"""The fixture that numba-cuda's test classes ask for, which its wheel doesn't ship."""

import pytest


@pytest.fixture(scope="class")
def initialize_from_pytest_config(request: pytest.FixtureRequest) -> None:
    request.cls._dump_failed_filechecks = False
