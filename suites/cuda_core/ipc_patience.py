"""Gives the IPC tests' child processes two minutes, since on a shared GPU they queue long for a CUDA context."""

import sys

SECONDS = 120


def pytest_collectstart() -> None:
    """Their conftest has imported the helper by then, and each test file asks it as it is imported."""
    helper = sys.modules.get("helpers.child_processes")
    if helper and getattr(helper, "CHILD_TIMEOUT_SEC_DEFAULT", SECONDS) < SECONDS:
        vars(helper)["CHILD_TIMEOUT_SEC_DEFAULT"] = SECONDS
