"""Start pytest, without the working folder on `sys.path`."""

from __future__ import annotations

import importlib.util
import sys

from .events import own_events
from .lifetime import prepare_pytest_process

NEEDED = {"pytest": "pytest", "xdist": "pytest-xdist", "pytest_jsonreport": "pytest-json-report"}


def run_pytest(args: list[str]) -> int:
    prepare_pytest_process()
    events = own_events()
    events.emit("launched")
    if missing := [package for module, package in NEEDED.items() if not importlib.util.find_spec(module)]:
        fix = f"{sys.executable} -m pip install {' '.join(missing)}"
        events.emit("problem", text=f"The environment lacks {', '.join(missing)}. Install with: {fix}")
        return 4
    import pytest

    sys.argv[1:] = args
    status = int(pytest.main(args))
    events.emit("exit", status=status)
    return status
