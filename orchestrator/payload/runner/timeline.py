"""When each worker ran which tests, in few enough stretches to store and to draw."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_cuda_farm.journal import FAILING, Record, ResultRecord

STRETCHES_A_ROUND = 60


@dataclass(frozen=True)
class Stretch:
    """One test, or several quick ones in a row. Times are Unix times."""

    start: float
    end: float
    tests: int
    failing: int
    slowest: str
    slowest_seconds: float


@dataclass(frozen=True)
class WorkerRecord(Record):
    """In the journal, at the end of a round. Only the job's page reads it."""

    kind = "worker"
    name: str
    launched: float
    """When its round began."""
    stretches: list[Stretch]


def merged(stretches: Iterable[Stretch], shortest: float) -> list[Stretch]:
    """Neighbours join until they last `shortest`. One that is that long by itself stays apart."""
    kept: list[Stretch] = []
    for it in stretches:
        last = kept[-1] if kept else None
        if last and max(last.end - last.start, it.start - last.end, it.end - it.start) < shortest:
            slower = max(last, it, key=lambda stretch: stretch.slowest_seconds)
            counts = last.tests + it.tests, last.failing + it.failing
            kept[-1] = Stretch(last.start, it.end, *counts, slower.slowest, slower.slowest_seconds)
        else:
            kept.append(it)
    return kept


class Timeline:
    """Of one round, by the runner's clock, which a test can't freeze."""

    def __init__(self) -> None:
        self._launched, self._zero = time.time(), time.monotonic()
        self._workers: dict[str, list[Stretch]] = {}

    def add(self, worker: str | None, result: ResultRecord, since: float | None) -> None:
        """A test has just ended. `since` is when the runner saw it start, which is up to one poll late."""
        if result.collector or since is None:
            return
        own, now = self._workers.setdefault(worker or "main", []), time.monotonic()
        start, end = (round(self._launched + at - self._zero, 3) for at in (min(since, now - result.duration), now))
        start = min(max(start, own[-1].end if own else self._launched), end)
        own.append(Stretch(start, end, 1, int(result.outcome in FAILING), result.id, result.duration))

    def records(self) -> list[WorkerRecord]:
        shortest = (time.monotonic() - self._zero) / STRETCHES_A_ROUND
        return [WorkerRecord(name, self._launched, merged(own, shortest)) for name, own in self._workers.items()]
