"""A sweep's slots: when they fall, which one to fire and which were missed. Times are aware and in UTC."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim

from orchestrator.config.sweeps import Sweep

ON_TIME = timedelta(minutes=5)
"""A slot that is no later than this is neither overdue nor in need of catching up."""
MAX_COUNTED = 1000
"""A clock that jumps by years mustn't stall the scheduler with counting."""


@dataclass(frozen=True)
class Missed:
    first: datetime
    last: datetime
    count: int


@dataclass(frozen=True)
class Due:
    fire: datetime | None = None
    missed: Missed | None = None


def due_slots(sweep: Sweep, settled: datetime, now: datetime, *, busy: bool = False) -> Due:
    """Of the slots after `settled`, the newest fires if it is recent, and the others are missed.

    While the sweep is `busy` its slots wait, until the oldest of them is too late to be caught up.
    """
    newest = _latest(sweep, settled, now)
    if newest is None:
        return Due()
    too_late = now - max(sweep.catch_up, ON_TIME)
    if newest < too_late:
        return Due(missed=_missed(sweep, settled, newest))
    older = _missed(sweep, settled, newest - timedelta(seconds=1))
    if busy:
        return Due(missed=older if older and older.first < too_late else None)
    return Due(newest, older)


def next_slot(sweep: Sweep, after: datetime) -> datetime | None:
    return next(_slots(sweep, after), None)


def local_time(sweep: Sweep, moment: datetime) -> datetime:
    return moment.astimezone(ZoneInfo(sweep.timezone))


def _slots(sweep: Sweep, after: datetime) -> Iterator[datetime]:
    """A slot is the moment when the wall clock first reaches a matching time.

    cronsim walks only the wall clock: given a zone, it loses slots where the clock moves by half an hour.
    """
    zone = ZoneInfo(sweep.timezone)
    for wall in CronSim(sweep.cron, _wall(after, zone)):
        if (slot := _first_reached(wall, zone)) > after:
            yield (after := slot)


def _first_reached(wall: datetime, zone: ZoneInfo) -> datetime:
    while _wall(moment := wall.replace(tzinfo=zone, fold=0).astimezone(UTC), zone) != wall:
        wall += timedelta(minutes=1)
    return moment


def _wall(moment: datetime, zone: ZoneInfo) -> datetime:
    return moment.astimezone(zone).replace(tzinfo=None)


def _between(sweep: Sweep, after: datetime, until: datetime) -> Iterator[datetime]:
    return takewhile(lambda slot: slot <= until, _slots(sweep, after))


def _latest(sweep: Sweep, after: datetime, until: datetime) -> datetime | None:
    span = timedelta(hours=1)
    while True:
        start = max(after, until - span)
        latest = max(_between(sweep, start, until), default=None)
        if latest or start == after:
            return latest
        span *= 2


def _missed(sweep: Sweep, after: datetime, until: datetime) -> Missed | None:
    counted = list(islice(_between(sweep, after, until), MAX_COUNTED))
    last = _latest(sweep, after, until)
    return Missed(counted[0], last, len(counted)) if counted and last else None
