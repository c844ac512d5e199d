"""What the runner keeps watch on: each pytest process, the probe, and the reasons for the job to stop."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_cuda_farm.journal import (
    TRACEBACK_LIMIT,
    FactsRecord,
    Record,
    ResultRecord,
    followed_by,
    shorten,
)
from pytest_cuda_farm.nodeids import file_of
from pytest_cuda_farm.probe.facts import PROBE_LIMIT

from ..events import (
    STACK_SUFFIX,
    Dying,
    EventTail,
    FailureSeen,
    Idle,
    NodeStarted,
    PhaseStarted,
    TimerSet,
)
from ..order import ENTRY
from ..processes import describe_exit, kill_group, spawn
from ..sanitizer import SanitizerReport

_CLOCK_SLACK = 0.3
"""Seconds by which the runner may have seen a test start late."""
_FRAME = re.compile(r'^  File "(.+)", line (\d+)', re.MULTILINE)


@dataclass
class RunningNode:
    """A test or collector that has started and not ended."""

    id: str
    collector: bool
    since: float
    phase: str
    failure: ResultRecord | None = None
    timer: float | None = None
    """pytest-timeout's limit."""
    errors: list[SanitizerReport] = field(default_factory=list)
    """What compute-sanitizer has reported since it started."""


class PytestProcess:
    """What the runner knows of one pytest process."""

    def __init__(self, events: Path) -> None:
        self.pid = int(events.stem)
        self.tail = EventTail(events)
        self.worker: str | None = None
        self.node: RunningNode | None = None
        self.dying_of: str | None = None
        self.overdue_since: float | None = None
        self.dead_since: float | None = None
        self.exit_handled = False

    def follow(self, event: Record, now: float) -> None:
        """Keep track of what the process is running."""
        match event:
            case NodeStarted():
                self.node = RunningNode(event.id, event.collector, now, "collection" if event.collector else "setup")
            case PhaseStarted() if self.node:
                self.node.phase = event.name
                if event.name == "setup":  # each rerun has the whole limit
                    self.node.since, self.node.failure = now, None
            case FailureSeen() if self.node:
                self.node.failure = ResultRecord.from_json(event.result) if event.result else None
            case TimerSet() if self.node:
                self.node.timer = event.seconds
            case Idle() | ResultRecord():
                self.node = self.overdue_since = None
            case Dying():
                self.dying_of = event.why

    def stack(self) -> str:
        try:
            return self.tail.path.with_suffix(STACK_SUFFIX).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return ""

    def fatal_result(
        self, node: RunningNode, status: int | None, now: float, limit: float, start: Path
    ) -> ResultRecord:
        elapsed, stack = now - node.since, self.stack()
        if self.overdue_since is not None:
            outcome, reason = "timeout", f"Still in {node.phase} after {limit:g} s"
        elif node.timer and status == 1 and elapsed > node.timer - _CLOCK_SLACK:
            outcome, reason = "timeout", f"pytest-timeout ended the process after {node.timer:g} s"
        else:
            how = "died" if status is None else describe_exit(status)
            outcome, reason = "crashed", self.dying_of or f"The process {how} during {node.phase}"
        death = ResultRecord(
            node.id,
            outcome,
            reason,
            duration=round(elapsed, 4),
            location=_location(stack, start, node.id),
            traceback=shorten(stack, TRACEBACK_LIMIT) or None,
            collector=node.collector,
        )
        return replace(followed_by(node.failure, death), id=node.id)


def _location(stack: str, start: Path, test: str) -> str | None:
    """The innermost frame in the suite. faulthandler lists the most recent call first."""
    test_file = file_of(test)
    for file, line in _FRAME.findall(stack):
        path = Path(file)
        if path.is_relative_to(start):
            return f"{path.relative_to(start).as_posix()}:{line}"
        if path.as_posix().endswith(f"/{test_file}"):
            return f"{test_file}:{line}"
    return None


class ProbeProcess:
    """Finds the facts in a process of its own, where it can neither poison nor hang the job."""

    def __init__(
        self, folder: Path, file: Path, env: dict[str, str], *, python: str = sys.executable, gpus_only: bool = False
    ) -> None:
        self.facts: dict[str, Any] = {}
        self.output = file.with_suffix(".log")
        self._tail = EventTail(file)
        self._deadline = time.monotonic() + PROBE_LIMIT
        command = [python, str(folder / ENTRY), "probe", str(file), *(["--gpus-only"] if gpus_only else [])]
        self._process = spawn(command, file.parent, env, self.output)

    def poll(self) -> bool:
        """Take in what it has found so far, and say whether it is over."""
        over = self._process.poll() is not None
        if not over and time.monotonic() > self._deadline:
            kill_group(self._process.pid)
            over = True
        for event in self._tail.read():
            if isinstance(event, FactsRecord):
                self.facts.update(event.facts)
        return over

    def wait(self) -> dict[str, Any]:
        while not self.poll():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        return self.facts


class Stop(Exception):
    def __init__(self, why: str, *, from_outside: bool) -> None:
        super().__init__(why)
        self.from_outside = from_outside


class StopMonitor:
    """Notices a signal, the end of the lifeline, or the job's time limit."""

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
