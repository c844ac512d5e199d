"""The shards of jobs that aren't complete."""

from collections.abc import Iterable
from typing import Any, TypedDict, Unpack

from sqlalchemy import Connection, delete, select, update
from sqlalchemy.dialects.sqlite import insert

from orchestrator.model.facts import Facts
from orchestrator.model.job import ACTIVE, Status
from orchestrator.model.records import Shard
from orchestrator.store.columns import Packing, among
from orchestrator.store.schema import shards

_COLLECTION = Packing(set[str])
_DURATIONS = Packing(dict[str, float])


class ShardChanges(TypedDict, total=False):
    status: Status
    detail: str
    machines: list[str]
    facts: Facts


def queue_shards(connection: Connection, job_id: int, count: int) -> None:
    """Those that are neither complete nor under way. A job gets its shards when it is first queued."""
    rows = [{"job_id": job_id, "number": number, "status": Status.QUEUED} for number in range(1, count + 1)]
    connection.execute(insert(shards).on_conflict_do_nothing(), rows)
    ended = update(shards).where(shards.c.job_id == job_id, shards.c.status.not_in([*ACTIVE, Status.COMPLETE]))
    connection.execute(ended.values(status=Status.QUEUED, detail="", cancel_requested=False))


def shards_of(connection: Connection, job_id: int) -> list[Shard]:
    query = select(*shards.c["number", "status", "detail", "machines"]).where(shards.c.job_id == job_id)
    rows = connection.execute(query.order_by(shards.c.number))
    return [Shard(job_id, number, Status(status), detail, machines) for number, status, detail, machines in rows]


def update_shard(connection: Connection, job_id: int, number: int, **changes: Unpack[ShardChanges]) -> None:
    connection.execute(update(shards).filter_by(job_id=job_id, number=number).values(**changes))


def request_cancel(connection: Connection, job_id: int) -> bool:
    """False where none is queued or running, or they have been told already."""
    active = update(shards).filter_by(job_id=job_id, cancel_requested=False).where(shards.c.status.in_(ACTIVE))
    return bool(connection.execute(active.values(cancel_requested=True)).rowcount)


def cancelled_among(connection: Connection, job_ids: Iterable[int]) -> frozenset[int]:
    """Those that were told to stop, and haven't yet."""
    query = select(shards.c.job_id).where(among(shards.c.job_id, job_ids), shards.c.status.in_(ACTIVE))
    return frozenset(connection.scalars(query.where(shards.c.cancel_requested)))


def delete_shards(connection: Connection, job_id: int) -> None:
    connection.execute(delete(shards).filter_by(job_id=job_id))


def facts_of(connection: Connection, job_id: int) -> dict[int, Facts]:
    return _by_number(connection, job_id, "facts")


def set_collection(connection: Connection, job_id: int, number: int, tests: set[str]) -> None:
    statement = update(shards).filter_by(job_id=job_id, number=number)
    connection.execute(statement.values(collection=_COLLECTION.pack(tests)))


def collections_of(connection: Connection, job_id: int) -> dict[int, set[str]]:
    return {number: _COLLECTION.unpack(it) for number, it in _by_number(connection, job_id, "collection").items()}


def durations_of(connection: Connection, job_id: int) -> dict[str, float] | None:
    """The first shard's row holds them for all."""
    kept = _by_number(connection, job_id, "durations")
    return _DURATIONS.unpack(kept[1]) if kept else None


def keep_durations(connection: Connection, job_id: int, durations: dict[str, float]) -> dict[str, float]:
    """Returns those that the job was given first."""
    if (kept := durations_of(connection, job_id)) is not None:
        return kept
    connection.execute(update(shards).filter_by(job_id=job_id, number=1).values(durations=_DURATIONS.pack(durations)))
    return durations


def _by_number(connection: Connection, job_id: int, column: str) -> dict[int, Any]:
    query = select(*shards.c["number", column]).where(shards.c.job_id == job_id, shards.c[column].is_not(None))
    return dict(connection.execute(query.order_by(shards.c.number)).all())
