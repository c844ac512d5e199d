"""Runs requests in the background of a server, and stops them with it."""

import logging
import threading
import time
from concurrent.futures import Future
from types import TracebackType
from typing import Self

from orchestrator.config.choices import Choices
from orchestrator.dispatch.context import Farm
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.fleet import Fleet
from orchestrator.model.errors import FarmError
from orchestrator.service.explaining import explain_new_skips
from orchestrator.service.planning import Request
from orchestrator.service.running import run_request

STOP_SECONDS = 15.0

log = logging.getLogger(__name__)


class Launcher:
    """When its block ends, its runs are stopped with what has finished stored, ready for `farm resume`."""

    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._stopping = threading.Event()
        self._threads: set[threading.Thread] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._stopping.set()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in list(self._threads):
            thread.join(max(0, deadline - time.monotonic()))

    def start(self, choices: Choices, label: str | None) -> int:
        """The run's id, once it is planned and stored. Raises whatever kept it from getting that far."""
        config = self._farm.config.reloaded()
        farm = Farm(config, self._farm.database, Fleet(config))
        stored: Future[int] = Future()
        # A thread that waits for a silent host mustn't hold up the exit; its run is then recovered as if killed.
        arguments = farm, Request(choices, config.folder), label, stored
        thread = threading.Thread(target=self._see_through, args=arguments, daemon=True)
        thread.start()
        return stored.result()

    def _see_through(self, farm: Farm, request: Request, label: str | None, stored: Future[int]) -> None:
        def announce(run_id: int) -> None:
            if not stored.done():
                stored.set_result(run_id)

        self._threads.add(threading.current_thread())
        try:
            run = run_request(farm, request, label, Watcher(stop=announce, detach=self._stopping.is_set))
            explain_new_skips(farm, run, Watcher(detach=self._stopping.is_set))
        except Exception as error:
            if stored.done():
                log.error("Run %s: %s", stored.result(), error, exc_info=not isinstance(error, FarmError))
            else:
                stored.set_exception(error)
        finally:
            self._threads.discard(threading.current_thread())
