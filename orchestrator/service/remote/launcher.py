"""Runs requests in the background of a server, stops them with it, and takes up those left on a cluster."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from types import TracebackType
from typing import Self
from weakref import WeakSet

from orchestrator.config.choices import Choices
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.fleet import Fleet
from orchestrator.model.errors import FarmError
from orchestrator.model.records import Run, RunKind
from orchestrator.service.farm import Farm, reread_config
from orchestrator.service.investigations.bisect import bisect_finding
from orchestrator.service.lifecycle import resume_run, run_request
from orchestrator.service.runs.execution import detached_runs
from orchestrator.service.runs.planning import Request

STOP_SECONDS = 15.0

log = logging.getLogger(__name__)


class Launcher:
    """When its block ends, its runs are stopped with what has finished stored, ready for `farm resume`."""

    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._stopping = threading.Event()
        self._threads: WeakSet[threading.Thread] = WeakSet()

    def __enter__(self) -> Self:
        for run in detached_runs(self._farm):
            # A sweep's run is the scheduler's, which also owes its message.
            if run.kind is not RunKind.SWEEP:
                self._spawn(partial(self._resume, run))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._stopping.set()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in list(self._threads):
            thread.join(max(0, deadline - time.monotonic()))

    def start(self, choices: Choices, label: str | None) -> int:
        """The run's id, once it is planned and stored. Raises whatever kept it from getting that far."""
        return self._begin(
            lambda farm, watcher: run_request(farm, Request(choices, farm.config.folder), label, watcher)
        )

    def bisect(self, key: str, run: Run | None = None, *, again: bool = False) -> int:
        """The id of the finding's run, once the search has begun. Its state and result are in the evidence."""
        return self._begin(lambda farm, watcher: bisect_finding(farm, key, run, watcher, again=again))

    def _begin(self, operation: Callable[[Farm, Watcher], object]) -> int:
        config = reread_config(self._farm.config)
        farm = Farm(config, self._farm.database, Fleet(config))
        stored: Future[Run] = Future()
        watcher = Watcher(detach=self._stopping.is_set, stored=stored.set_result)

        def work() -> None:
            try:
                operation(farm, watcher)
            except Exception as error:
                if stored.done():
                    _log_failure(stored.result(), error)
                else:
                    stored.set_exception(error)

        self._spawn(work)
        return stored.result().id

    def _resume(self, run: Run) -> None:
        log.info("Taking up %s, whose jobs went on in the cluster", run.title)
        farm = Farm(self._farm.config, self._farm.database, Fleet(self._farm.config))
        try:
            resume_run(farm, run, Watcher(detach=self._stopping.is_set))
        except Exception as error:
            _log_failure(run, error)

    def _spawn(self, work: Callable[[], None]) -> None:
        # A thread that waits for a silent host mustn't hold up the exit; its run is then recovered as if killed.
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._threads.add(thread)


def _log_failure(run: Run, error: Exception) -> None:
    log.error("Run %s: %s", run.id, error, exc_info=not isinstance(error, FarmError))
