"""The record of what people did, and the waivers that they keep in the database."""

from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, delete, insert, select, update

from orchestrator.model.activity import Action, Activity, Author
from orchestrator.model.errors import NotFound
from orchestrator.store.columns import among
from orchestrator.store.schema import activities, activity_subjects, waivers

FIRST_STORED_WAIVER = 1_000_001
"""Lower numbers are places in waivers.toml, which can't hold so many."""


class StoredWaiver(NamedTuple):
    number: int
    table: dict[str, Any]
    """The keys that it would have in waivers.toml."""


def subject(kind: str, name: object) -> str:
    """What an activity is found by: a finding's `key`, a `job`, a `run` or a `waiver`."""
    return f"{kind}:{name}"


def add_activity(
    connection: Connection,
    action: Action,
    author: Author,
    summary: str,
    subjects: Iterable[str],
    keys: Sequence[str] = (),
    *,
    run: int | None = None,
    in_file: bool = False,
    undoable: bool = False,
) -> Activity:
    values = {"action": action, "by": author.by, "why": author.why, "summary": summary, "keys": list(keys)}
    at = datetime.now(UTC).replace(microsecond=0)
    statement = insert(activities).values(**values, at=at, run=run, in_file=in_file, undoable=undoable)
    added = _activity(connection.execute(statement.returning(activities)).one())
    connection.execute(insert(activity_subjects), [{"subject": it, "activity_id": added.id} for it in set(subjects)])
    return added


def get_activity(connection: Connection, activity_id: int) -> Activity:
    row = connection.execute(select(activities).where(activities.c.id == activity_id)).first()
    if row is None:
        raise NotFound(f"no activity {activity_id}")
    return _activity(row)


def activities_on(connection: Connection, subjects: Collection[str], limit: int | None = None) -> list[Activity]:
    """Newest first."""
    ids = select(activity_subjects.c.activity_id).where(among(activity_subjects.c.subject, subjects))
    query = select(activities).where(activities.c.id.in_(ids)).order_by(activities.c.id.desc()).limit(limit)
    return list(map(_activity, connection.execute(query)))


def latest_activities(connection: Connection, limit: int, offset: int) -> list[Activity]:
    query = select(activities).order_by(activities.c.id.desc()).limit(limit).offset(offset)
    return list(map(_activity, connection.execute(query)))


def subjects_of(connection: Connection, activity_id: int) -> set[str]:
    return set(connection.scalars(select(activity_subjects.c.subject).filter_by(activity_id=activity_id)))


def mark_undone(connection: Connection, activity_id: int) -> None:
    connection.execute(update(activities).where(activities.c.id == activity_id).values(undoable=False))
    connection.execute(delete(waivers).filter_by(activity_id=activity_id))


def add_waiver(connection: Connection, activity_id: int, table: dict[str, Any]) -> None:
    connection.execute(insert(waivers).values(activity_id=activity_id, record=table))


def stored_waivers(connection: Connection) -> list[StoredWaiver]:
    rows = connection.execute(select(waivers).order_by(waivers.c.id))
    return [StoredWaiver(FIRST_STORED_WAIVER - 1 + row.id, row.record) for row in rows]


def maker_of_waiver(connection: Connection, number: int) -> Activity | None:
    made_by = connection.scalar(select(waivers.c.activity_id).filter_by(id=number - FIRST_STORED_WAIVER + 1))
    return get_activity(connection, made_by) if made_by else None


def _activity(row: Row[*tuple[Any, ...]]) -> Activity:
    number, action, *rest = row
    return Activity(number, Action(action), *rest)
