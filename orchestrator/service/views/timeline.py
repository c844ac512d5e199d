"""A job's workers over time, read from the stored journals of its attempts."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

from pydantic import TypeAdapter, ValidationError

from orchestrator.payload.runner.timeline import Stretch, WorkerRecord, merged

MAX_LANES = 32
STRETCHES_A_LANE = 40
"""About. No lane can have three times as many."""
_YEAR_3000 = 32_503_680_000
_RECORD = re.compile(rb'^\{"kind":"%b",.*' % WorkerRecord.kind.encode(), re.MULTILINE)
_SHAPE = TypeAdapter(WorkerRecord)


@dataclass(frozen=True)
class Lane:
    attempt: int
    worker: str
    tests: int
    failing: int
    busy: float
    """Seconds."""
    stretches: list[Stretch]
    """In seconds since the job's first pytest began."""


@dataclass(frozen=True)
class WorkerTimeline:
    seconds: float
    lanes: list[Lane]
    left_out: int
    """Workers beyond the limit, which are those that were least busy."""


def timeline_of(journals: Iterable[tuple[int, bytes]]) -> WorkerTimeline | None:
    """From each attempt's number and events. None for an import, or a job from before workers were recorded."""
    found = [(attempt, record) for attempt, events in journals for record in _records(events)]
    if not found:
        return None
    zero = min(record.launched for _, record in found)
    by_worker: dict[tuple[int, str], list[Stretch]] = {}
    for attempt, record in found:
        shifted = (replace(it, start=round(it.start - zero, 3), end=round(it.end - zero, 3)) for it in record.stretches)
        by_worker.setdefault((attempt, record.name), []).extend(shifted)
    seconds = max(0.001, *(own[-1].end for own in by_worker.values()))
    lanes = [_lane(*worker, own, seconds) for worker, own in by_worker.items()]
    kept = sorted(lanes, key=lambda lane: -lane.busy)[:MAX_LANES]
    kept.sort(key=lambda lane: (lane.attempt, len(lane.worker), lane.worker))
    return WorkerTimeline(seconds, kept, len(lanes) - len(kept))


def _records(events: bytes) -> Iterator[WorkerRecord]:
    """A pushed journal can hold anything, and a damaged record costs only its lane."""
    for line in _RECORD.findall(events):
        with suppress(ValidationError):
            record = _SHAPE.validate_json(line)
            times = [0, record.launched - 1, *(at for it in record.stretches for at in (it.start, it.end)), _YEAR_3000]
            is_in_order = all(earlier <= later for earlier, later in pairwise(times))
            if (
                record.stretches
                and is_in_order
                and all(abs(it.slowest_seconds) < _YEAR_3000 for it in record.stretches)
            ):
                yield record


def _lane(attempt: int, worker: str, own: list[Stretch], seconds: float) -> Lane:
    tests, failing, busy = (
        sum(it.tests for it in own),
        sum(it.failing for it in own),
        sum(it.end - it.start for it in own),
    )
    return Lane(attempt, worker, tests, failing, round(busy, 3), merged(own, seconds / STRETCHES_A_LANE))
