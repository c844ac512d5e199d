"""Gives the IPC tests' child processes a minute, since four seconds can pass in the queue for a CUDA context."""

import pytest

SECONDS = 60


def pytest_runtest_setup(item: pytest.Item) -> None:
    module = getattr(item, "module", None)
    if module and getattr(module, "FUTURE_TIMEOUT", SECONDS) < SECONDS:
        module.FUTURE_TIMEOUT = SECONDS
