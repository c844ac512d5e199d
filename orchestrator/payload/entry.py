"""Chooses the role of a process that the entry script started: the runner, pytest, the probe or a shell."""

from __future__ import annotations

import importlib.util
import os
import sys
from pathlib import Path

from pytest_cuda_farm.journal import (
    ProblemRecord,
    RecordWriter,
)
from pytest_cuda_farm.probe.facts import append_facts

from .events import (
    EVENTS_SUFFIX,
    ROUND_VARIABLE,
    STACK_SUFFIX,
    Exited,
    Launched,
    process_file,
)
from .order import CODE_FOLDER, SOURCE_FOLDER, SPARE_FOLDER, Order
from .processes import prepare_pytest_process
from .runner.job import run_job
from .runner.shell import PYTEST_COMMAND, enter_shell, run_pytest_in_shell

_NEEDED = {"pytest": "pytest", "xdist": "pytest-xdist", "pytest_jsonreport": "pytest-json-report"}


def main(folder: str, args: list[str]) -> int:
    if args[:1] == ["pytest"]:
        return _run_pytest(args[1:])
    if args[:1] == ["probe"]:
        return _run_probe(Path(folder), Path(args[1]), gpus_only="--gpus-only" in args)
    if args[:1] == ["shell"]:
        enter_shell(Path(folder), args[1:])
    if args[:1] == [PYTEST_COMMAND]:
        run_pytest_in_shell(Path(folder), args[1:])
    return run_job(Path(folder), lifeline="--lifeline" in args)


def _run_pytest(args: list[str]) -> int:
    """Unlike `python -m pytest`, without the working folder on `sys.path`."""
    folder = Path(os.environ[ROUND_VARIABLE])
    prepare_pytest_process(process_file(folder, STACK_SUFFIX))
    events = RecordWriter(process_file(folder, EVENTS_SUFFIX))
    events.write(Launched())
    if missing := [package for module, package in _NEEDED.items() if not importlib.util.find_spec(module)]:
        fix = f"{sys.executable} -m pip install {' '.join(missing)}"
        events.write(ProblemRecord(f"The environment lacks {', '.join(missing)}. Install with: {fix}"))
        return 4
    import pytest  # the other roles work without it

    sys.argv[1:] = args
    status = int(pytest.main(args))
    events.write(Exited(status))
    return status


def _run_probe(folder: Path, file: Path, *, gpus_only: bool) -> int:
    order = Order.read(folder)
    # Last on the path, so the environment's own copies win. They have no metadata, so they aren't among the packages.
    sys.path.append(str(folder / CODE_FOLDER / SPARE_FOLDER))
    folders = [str(folder / SOURCE_FOLDER / it) for it in (".", order.subdir)]
    append_facts(file, order.env, folders, simulator=order.simulator, gpus_only=gpus_only)
    return 0
