"""Queries on jobs."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, TypedDict, Unpack, cast

from sqlalchemy import ColumnElement, Connection, Row, Text, select, type_coerce, update
from sqlalchemy.dialects.sqlite import insert

from orchestrator.model.environment import Environment
from orchestrator.model.errors import NotFound
from orchestrator.model.facts import Facts
from orchestrator.model.job import Checkout, JobSpec, Lock, Status
from orchestrator.model.origins import NO_ORIGIN, Origin
from orchestrator.model.records import Job, Run, RunKind
from orchestrator.model.results import Outcome
from orchestrator.store.origins import put_origin, reported_checkout
from orchestrator.store.schema import jobs, origins, series

SELECT_JOBS = select(
    *jobs.c["id", "run_id", "series_id"],
    type_coerce(jobs.c.environment, Text),
    *jobs.c["status", "detail", "partial", "counts", "collected", "notes", "seconds"],
    *series.c["suite", "keyed_as"],
    select(origins.c.record).where(origins.c.job_id == jobs.c.id).correlate(jobs).scalar_subquery(),
).join_from(jobs, series)


class JobChanges(TypedDict, total=False):
    status: Status
    detail: str
    partial: bool
    counts: dict[Outcome, int]
    collected: int | None
    notes: list[str]
    seconds: float
    facts: Facts


def add_job(
    connection: Connection,
    run: Run,
    suite: str,
    environment: Environment,
    *,
    status: Status,
    detail: str = "",
    partial: bool = False,
    notes: Sequence[str] = (),
    spec: JobSpec | None = None,
) -> Job:
    statement = insert(jobs).values(
        run_id=run.id,
        series_id=series_for(connection, suite, environment, run.started_at),
        branch=None if run.kind is RunKind.SCRATCH else run.branch,
        started_at=run.started_at,
        status=status,
        detail=detail,
        partial=partial,
        notes=list(notes),
        environment=environment.model_dump(mode="json"),
        spec=spec and spec.model_dump_json(),
    )
    return get_job(connection, connection.execute(statement.returning(jobs.c.id)).scalar_one())


def series_for(connection: Connection, suite: str, environment: Environment, since: datetime) -> int:
    """Its id. A family's first series with a driver goes on with the keys that findings had without one."""
    name, family = environment.name, environment.family
    if known := connection.scalar(select(series.c.id).filter_by(suite=suite, environment=name)):
        return int(known)
    has_heir = connection.scalar(select(series.c.id).filter_by(suite=suite, family=family, keyed_as=family))
    keyed_as = None if has_heir or name == family else family
    values = {"suite": suite, "environment": name, "family": family, "keyed_as": keyed_as, "since": since}
    return int(connection.execute(insert(series).values(values).returning(series.c.id)).scalar_one())


def update_job(connection: Connection, job_id: int, **changes: Unpack[JobChanges]) -> None:
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(**changes, audited=0))


def mark_for_audit(connection: Connection, job_id: int) -> None:
    """For a change that bears on the job's audit and isn't in its row, such as an acceptance."""
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(audited=0))


def set_environment(connection: Connection, job_id: int, environment: Environment) -> None:
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(environment=environment.model_dump(mode="json")))


def set_lock(connection: Connection, job_id: int, lock: Lock) -> None:
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(lock=lock.model_dump_json()))
    if lock.source:
        put_origin(connection, job_id, Origin.of_job(spec_of(connection, job_id), lock.source))


def get_job(connection: Connection, job_id: int) -> Job:
    row = connection.execute(SELECT_JOBS.where(jobs.c.id == job_id)).first()
    if row is None:
        raise NotFound(f"no job {job_id}")
    return job_from_row(row)


def jobs_of(connection: Connection, run_id: int) -> list[Job]:
    query = SELECT_JOBS.where(jobs.c.run_id == run_id).order_by(jobs.c.id)
    return [job_from_row(row) for row in connection.execute(query)]


def last_full_job(connection: Connection, series_id: int) -> Job | None:
    """The best guide to how long the series' next job will take."""
    full = jobs.c.series_id == series_id, jobs.c.status == Status.COMPLETE, ~jobs.c.partial
    row = connection.execute(SELECT_JOBS.where(*full).order_by(jobs.c.id.desc()).limit(1)).first()
    return job_from_row(row) if row else None


def facts_of(connection: Connection, job_id: int) -> Facts:
    return cast(Facts, _column(connection, jobs.c.facts, job_id))


def lock_of(connection: Connection, job_id: int) -> Lock | None:
    stored = _column(connection, jobs.c.lock, job_id)
    return Lock.model_validate_json(stored) if stored else None


def checkout_of(connection: Connection, job_id: int) -> Checkout:
    lock = lock_of(connection, job_id)
    return (lock.source and lock.source.checkout if lock else reported_checkout(connection, job_id)) or Checkout()


def spec_of(connection: Connection, job_id: int) -> JobSpec | None:
    """None for an import."""
    stored = _column(connection, jobs.c.spec, job_id)
    return JobSpec.model_validate_json(stored) if stored else None


def job_from_row(row: Row[*tuple[Any, ...]]) -> Job:
    number, run_id, series_id, axes, status, detail, partial, counts, collected, notes, seconds, *rest = row
    suite, keyed_as, origin = rest
    return Job(
        id=number,
        run_id=run_id,
        series_id=series_id,
        suite=suite,
        environment=_environment(axes),
        status=Status(status),
        detail=detail,
        partial=partial,
        counts={Outcome(outcome): count for outcome, count in counts.items()},
        collected=collected,
        notes=notes,
        seconds=seconds,
        keyed_as=keyed_as,
        origin=_origin(origin) if origin else NO_ORIGIN,
    )


@lru_cache(maxsize=1024)
def _environment(stored: str) -> Environment:
    """Shared, because a list of all runs names each one thousands of times."""
    return Environment.model_validate_json(stored)


@lru_cache(maxsize=1024)
def _origin(stored: str) -> Origin:
    return Origin.model_validate_json(stored)


def _column(connection: Connection, column: ColumnElement[Any], job_id: int) -> Any:
    return connection.scalar(select(column).where(jobs.c.id == job_id))
