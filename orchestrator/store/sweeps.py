"""Sweeps' slots and firings, and the messages that wait until every receiver has them."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Literal, TypedDict, Unpack

from sqlalchemy import Connection, delete, func, insert, select, update

from orchestrator.store.schema import announcements, firings, outbox, slots


@dataclass(frozen=True)
class Firing:
    id: int
    sweep: str
    slot: datetime | None
    """None where it was fired by hand and no slot was due."""
    fired_at: datetime
    run_id: int | None
    """None until it is planned, and once its run is pruned."""
    owner: str | None
    """The process that sees it through; None after an orderly stop."""
    kills: int
    concluded: bool
    """Its message, if it has one, is in the outbox."""
    error: str
    by_hand: bool = False
    """`farm sweep` fired it, not a server."""


class FiringChanges(TypedDict, total=False):
    run_id: int
    owner: str | None
    kills: int
    concluded: bool
    error: str


@dataclass(frozen=True)
class Announcement:
    key: str
    suite: str
    environment: str
    """Empty where it is about all of the suite's jobs or, without a suite, about the sweep itself."""
    recovery: str
    """What to say when it is over; empty for nothing."""
    tests: list[str]


def settled_until(connection: Connection, sweep: str, schedule: str, now: datetime) -> datetime | None:
    """None for a new or changed schedule. What a clock that ran ahead left in the future doesn't count yet."""
    past = select(slots).where(slots.c.sweep == sweep, slots.c.at <= now)
    row = connection.execute(past.order_by(slots.c.at.desc(), slots.c.id.desc()).limit(1)).first()
    return row.at if row and row.schedule == schedule else None


def settle(connection: Connection, sweep: str, schedule: str, at: datetime, *, missed: int = 0) -> None:
    connection.execute(insert(slots).values(sweep=sweep, schedule=schedule, at=at, missed=missed))


def forget_missed_after(connection: Connection, sweep: str, now: datetime) -> None:
    """The clock was set back, so those slots will come after all."""
    connection.execute(delete(slots).where(slots.c.sweep == sweep, slots.c.at > now, slots.c.missed > 0))


def missed_between(connection: Connection, sweep: str, after: datetime | None, until: datetime) -> int:
    query = select(func.sum(slots.c.missed)).where(slots.c.sweep == sweep, slots.c.at <= until)
    return connection.scalar(query if after is None else query.where(slots.c.at > after)) or 0


def add_firing(
    connection: Connection, sweep: str, slot: datetime | None, now: datetime, owner: str, *, by_hand: bool = False
) -> Firing:
    statement = insert(firings).values(sweep=sweep, slot=slot, fired_at=now, owner=owner, by_hand=by_hand)
    return Firing(**connection.execute(statement.returning(firings)).one()._asdict())


def update_firing(connection: Connection, firing_id: int, **changes: Unpack[FiringChanges]) -> Firing:
    statement = update(firings).where(firings.c.id == firing_id).values(**changes)
    return Firing(**connection.execute(statement.returning(firings)).one()._asdict())


def last_firings(connection: Connection, sweep: str, limit: int) -> list[Firing]:
    """Newest first. Only the newest can be unconcluded."""
    query = select(firings).where(firings.c.sweep == sweep).order_by(firings.c.id.desc()).limit(limit)
    return [Firing(**row._asdict()) for row in connection.execute(query)]


def announced(connection: Connection, sweep: str) -> list[Announcement]:
    query = select(*announcements.c["key", "suite", "environment", "recovery", "tests"])
    return [Announcement(**row._asdict()) for row in connection.execute(query.where(announcements.c.sweep == sweep))]


def set_announced(connection: Connection, sweep: str, standing: Iterable[Announcement]) -> None:
    connection.execute(delete(announcements).where(announcements.c.sweep == sweep))
    if rows := [{"sweep": sweep, **asdict(announcement)} for announcement in standing]:
        connection.execute(insert(announcements), rows)


@dataclass(frozen=True)
class Message:
    tone: Literal["failure", "warning", "success"]
    """Apprise's word for it, which receivers show as a colour or an icon."""
    title: str
    body: str


@dataclass(frozen=True)
class Waiting(Message):
    id: int
    posted_at: datetime
    delivered_to: list[str]
    error: str
    """Why the last try failed; empty before the first."""


def add_message(connection: Connection, message: Message) -> None:
    connection.execute(insert(outbox).values(**asdict(message), posted_at=datetime.now(UTC)))


def waiting_messages(connection: Connection) -> list[Waiting]:
    return [Waiting(**row._asdict()) for row in connection.execute(select(outbox).order_by(outbox.c.id))]


def record_try(connection: Connection, message_id: int, delivered_to: Sequence[str], error: str) -> None:
    connection.execute(update(outbox).where(outbox.c.id == message_id).values(delivered_to=delivered_to, error=error))


def remove_message(connection: Connection, message_id: int) -> None:
    connection.execute(delete(outbox).where(outbox.c.id == message_id))
