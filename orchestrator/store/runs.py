"""Queries on runs."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, delete, func, insert, select, update

from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.records import Run, RunKind
from orchestrator.store.columns import among
from orchestrator.store.schema import identity, runs

_MAX_ID_DIGITS = 18
_LISTED = select(runs).where(runs.c.kind != RunKind.SCRATCH).order_by(runs.c.started_at.desc(), runs.c.id.desc())


def farm_token(connection: Connection) -> str:
    return str(connection.scalar(select(identity.c.token)))


def add_run(
    connection: Connection,
    kind: RunKind,
    label: str | None,
    branch: str,
    *,
    notes: Sequence[str] = (),
    owner: str | None = None,
    started_at: datetime | None = None,
) -> Run:
    require_free_label(connection, label)
    values = {"label": label, "branch": branch, "kind": kind, "notes": list(notes), "owner": owner}
    statement = insert(runs).values(**values, started_at=started_at or _now_in_order(connection))
    return _run(connection.execute(statement.returning(runs)).one())


def require_free_label(connection: Connection, label: str | None) -> None:
    if label is not None and (taken := run_labelled(connection, label)):
        raise BadInput(f"--label {label}: run {taken.id} has that label; choose another")


def run_labelled(connection: Connection, label: str) -> Run | None:
    row = connection.execute(select(runs).where(runs.c.label == label)).first()
    return _run(row) if row else None


def get_run(connection: Connection, run_id: int) -> Run:
    row = connection.execute(select(runs).where(runs.c.id == run_id)).first()
    if row is None:
        raise NotFound(f"no run {run_id}; `farm runs` lists them")
    return _run(row)


def runs_by_id(connection: Connection, run_ids: Collection[int]) -> dict[int, Run]:
    return {row.id: _run(row) for row in connection.execute(select(runs).where(among(runs.c.id, run_ids)))}


def find_run(connection: Connection, reference: str | None) -> Run:
    """By id or label; the newest without a reference."""
    if reference is None:
        if newest := list_runs(connection, limit=1):
            return newest[0]
        raise NotFound("no runs yet; start one with `farm run`, or bring a report with `farm import`")
    if reference.isdecimal() and len(reference) <= _MAX_ID_DIGITS:
        return get_run(connection, int(reference))
    if reference.isprintable() and (run := run_labelled(connection, reference)):
        return run
    raise NotFound(f"no run {reference!r}; `farm runs` lists them")


def list_runs(
    connection: Connection, *, branch: str | None = None, limit: int | None = None, offset: int = 0
) -> list[Run]:
    """Newest first."""
    query = _LISTED if branch is None else _LISTED.where(runs.c.branch == branch)
    return [_run(row) for row in connection.execute(query.limit(limit).offset(offset))]


def scratch_runs(connection: Connection, limit: int) -> list[Run]:
    """Newest first."""
    query = select(runs).where(runs.c.kind == RunKind.SCRATCH).order_by(runs.c.id.desc())
    return [_run(row) for row in connection.execute(query.limit(limit))]


def owned_runs(connection: Connection) -> list[Run]:
    # A range, unlike IS NOT NULL, always uses the index.
    return [_run(row) for row in connection.execute(select(runs).where(runs.c.owner >= ""))]


def set_owner(connection: Connection, run_id: int, owner: str | None) -> None:
    connection.execute(update(runs).where(runs.c.id == run_id).values(owner=owner))


def set_cancel_requested(connection: Connection, run_id: int, requested: bool) -> None:
    connection.execute(update(runs).where(runs.c.id == run_id).values(cancel_requested=requested))


def delete_run(connection: Connection, run_id: int) -> None:
    connection.execute(delete(runs).where(runs.c.id == run_id))


def _now_in_order(connection: Connection) -> datetime:
    """Never before a stored run, so that a clock set back can't reorder history."""
    now = datetime.now(UTC)
    return max(now, connection.scalar(select(func.max(runs.c.started_at))) or now)


def _run(row: Row[*tuple[Any, ...]]) -> Run:
    number, label, branch, kind, *rest = row
    return Run(number, label, branch, RunKind(kind), *rest)
