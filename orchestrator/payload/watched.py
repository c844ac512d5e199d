"""What the runner knows of one pytest process, and the result that its death gives the test in flight."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .events import EventTail
from .ids import file_of
from .layout import STACK_SUFFIX
from .processes import describe_exit
from .sanitizer_reports import Report
from .text import TRACEBACK_LIMIT, shorten

_CLOCK_SLACK = 0.3
"""Seconds by which the runner may have seen a test start late."""
_FRAME = re.compile(r'^  File "(.+)", line (\d+)', re.MULTILINE)


@dataclass
class Flight:
    """A test or collector that has started and not ended."""

    id: str
    collector: bool
    since: float
    phase: str
    timer: float | None = None
    """pytest-timeout's limit."""
    errors: list[Report] = field(default_factory=list)
    """What compute-sanitizer has reported since it started."""


class Watched:
    def __init__(self, events: Path) -> None:
        self.pid = int(events.stem)
        self.tail = EventTail(events)
        self.worker: str | None = None
        self.flight: Flight | None = None
        self.last_words: str | None = None
        self.overdue_since: float | None = None
        self.dead_since: float | None = None
        self.buried = False

    def stack(self) -> str:
        try:
            return self.tail.path.with_suffix(STACK_SUFFIX).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return ""

    def fatal_result(self, flight: Flight, status: int | None, now: float, limit: float, start: Path) -> dict[str, Any]:
        elapsed, stack = now - flight.since, self.stack()
        if self.overdue_since is not None:
            outcome, reason = "timeout", f"Still in {flight.phase} after {limit:g} s"
        elif flight.timer and status == 1 and elapsed > flight.timer - _CLOCK_SLACK:
            outcome, reason = "timeout", f"pytest-timeout ended the process after {flight.timer:g} s"
        else:
            how = "died" if status is None else describe_exit(status)
            outcome, reason = "crashed", self.last_words or f"The process {how} during {flight.phase}"
        return {
            "id": flight.id,
            "outcome": outcome,
            "reason": reason,
            "duration": round(elapsed, 4),
            "location": _location(stack, start, flight.id),
            "traceback": shorten(stack, TRACEBACK_LIMIT) or None,
            "collector": flight.collector,
        }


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
