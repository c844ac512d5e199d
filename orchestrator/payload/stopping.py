"""Notice that the job must stop: a signal, the end of the lifeline, or its time limit."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import suppress


class Stop(Exception):
    def __init__(self, why: str, *, from_outside: bool) -> None:
        super().__init__(why)
        self.from_outside = from_outside


class StopWatch:
    def __init__(self, limit: float, *, lifeline: bool) -> None:
        self._limit = limit
        self._deadline = time.monotonic() + limit
        self._why: str | None = None
        for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._on_signal)
        if lifeline:
            threading.Thread(target=self._hold_lifeline, daemon=True).start()

    def request(self, why: str) -> None:
        self._why = self._why or why

    def check(self) -> None:
        if self._why:
            raise Stop(f"The job was stopped: {self._why}", from_outside=True)
        if time.monotonic() > self._deadline:
            raise Stop(f"The job reached its time limit of {self._limit:g} s (job_timeout)", from_outside=False)

    def _on_signal(self, number: int, frame: object) -> None:
        self.request(f"it received {signal.Signals(number).name}")

    def _hold_lifeline(self) -> None:
        with suppress(OSError):
            while os.read(0, 4096):
                pass
        self.request("the farm process that started it has ended")
