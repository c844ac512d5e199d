"""A job's hooks in xdist's controller: chooses the scheduler, tells of dead workers, and stops their tests' retries."""

from __future__ import annotations

import gc
import shlex
import subprocess
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from pytest_cuda_farm.journal import (
    RecordWriter,
)
from pytest_cuda_farm.nodeids import StableIds

from ..events import (
    RoundPlan,
    WorkerDown,
)
from ..sanitizer import log_of, logging_to
from .durations import GROUP_OF
from .shards import own_durations
from .split import SplitScheduler, files_left_to_others

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_SANITIZER_EXIT_LIMIT = 60
"""Seconds. It reports leaks as a worker exits, and xdist would kill it after 10."""


class XdistController:
    def __init__(self, session: pytest.Session, plan: RoundPlan, folder: Path, events: RecordWriter) -> None:
        self._plan = plan
        self._folder = folder
        self._events = events
        self._session = session
        self._distribution: Any = session.config.pluginmanager.get_plugin("dsession")
        self._order_for: str | None = None
        """The --dist mode, if the workers are to order their tests for it."""
        self._passed_over: list[set[str]] = []
        """For each worker, where collection is split."""
        self._numbers = count()
        # It runs no tests, and what it allocates is mostly reports that it keeps to the end.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    def pytest_unconfigure(self) -> None:
        """pytest and then Python would search those reports for cycles, while the job still holds its GPU."""
        gc.freeze()

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        """xdist compares these lists next, and would refuse ids that differ by a memory address."""
        stable = StableIds()
        ids[:] = [stable.add(node_id) for node_id in ids]

    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: Sequence[Any]) -> None:
        plan, option = self._plan, config.option
        if plan.sanitizer:
            self._distribution.nodemanager.EXIT_TIMEOUT = _SANITIZER_EXIT_LIMIT
            for spec in specs:
                wrapper = logging_to(log_of(spec.id, self._folder), plan.sanitizer)
                spec.python = f"{shlex.join(wrapper)} {spec.python or shlex.quote(sys.executable)}"
        if not plan.durations or len(specs) < 2:
            return
        if option.dist == "worksteal" and plan.split_collection:
            self._passed_over = files_left_to_others(own_durations(plan), len(specs))
        elif option.dist == "worksteal":
            self._order_for = option.dist
        # A suite that turns xdist's own reordering off needs its order.
        elif option.dist in GROUP_OF and getattr(option, "loadscopereorder", False):
            self._order_for, option.loadscopereorder = option.dist, False

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["farm_order_for"] = self._order_for
        node.workerinput["farm_dist"] = self._session.config.option.dist
        if self._passed_over:
            node.workerinput["farm_passed_over"] = sorted(self._passed_over[next(self._numbers)])

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> SplitScheduler | None:
        if not self._passed_over:
            return None
        durations = own_durations(self._plan)
        return SplitScheduler(self._session, len(self._passed_over), durations, self._folder, self._events)

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error is not None:
            # Workers that are shutting down finish what they hold and are given nothing more.
            self._distribution.triggershutdown()
            self._events.write(WorkerDown(node.gateway.id, _exit_status(node)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self) -> bool:
        """Answering first keeps pytest-rerunfailures from queueing the test again."""
        return True


def _exit_status(node: Any) -> int | None:
    try:
        return int(node.gateway._io.popen.wait(timeout=1))
    except (AttributeError, subprocess.TimeoutExpired):
        return None
