"""A job's hooks in xdist's controller: chooses the scheduler, tells of dead workers, and stops their tests' retries."""

from __future__ import annotations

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
from .durations import GROUP_OF, grouping
from .shards import own_durations
from .split import PendingTests, SplitScheduler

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
        self._pending: PendingTests | None = None
        """Where collection is split."""
        self._numbers = count()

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
        # A suite that turns xdist's own reordering off needs its order.
        may_reorder = option.dist == "worksteal" or (
            option.dist in GROUP_OF and getattr(option, "loadscopereorder", True)
        )
        if may_reorder and plan.split_collection:
            group_of = grouping(option.dist, plan.independent)
            self._pending = PendingTests(own_durations(plan, group_of), len(specs), group_of)
        elif option.dist == "worksteal":
            self._order_for = option.dist
        elif may_reorder and hasattr(option, "loadscopereorder"):
            self._order_for, option.loadscopereorder = option.dist, False

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["farm_order_for"] = self._order_for
        node.workerinput["farm_dist"] = self._session.config.option.dist
        if self._pending:
            node.workerinput["farm_passed_over"] = sorted(self._pending.passed_over[next(self._numbers)])

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> SplitScheduler | None:
        return SplitScheduler(self._session, self._pending, self._folder, self._events) if self._pending else None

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
