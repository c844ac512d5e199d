"""The plugin's part in xdist's controller: tell of dead workers, and keep xdist from retrying their tests."""

from __future__ import annotations

import gc
import subprocess
from typing import Any

import pytest

from .events import own_events
from .ids import StableIds

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Controlling:
    def __init__(self, config: pytest.Config) -> None:
        self._distribution: Any = config.pluginmanager.get_plugin("dsession")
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

    def pytest_configure_node(self, node: Any) -> None:
        """xdist hides the --dist mode from its workers."""
        node.workerinput["farm_dist"] = node.config.getoption("dist")

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error is not None:
            # Workers that are shutting down finish what they hold and are given nothing more.
            self._distribution.triggershutdown()
            own_events().emit("down", worker=node.gateway.id, status=_exit_status(node))

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self) -> bool:
        """Answering first keeps pytest-rerunfailures from queueing the test again."""
        return True


def _exit_status(node: Any) -> int | None:
    try:
        return int(node.gateway._io.popen.wait(timeout=1))
    except (AttributeError, subprocess.TimeoutExpired):
        return None
