"""The farm's own rule, applied to its tests: in CI a missing engine is a failure, not a skip."""

import os

import pytest


def require(available, what):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
