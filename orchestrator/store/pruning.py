"""Finds what may go from the database, deletes it, and gives the space back."""

import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, delete, func, select

from orchestrator.model.job import JobSpec, Lock, Status
from orchestrator.model.records import MAIN, RunKind
from orchestrator.store.audits import prune_definitions
from orchestrator.store.database import BUSY_SECONDS, StoreError
from orchestrator.store.schema import attempts, firings, jobs, leases, moves, remarks, results, runs, tests
from orchestrator.store.work import prune_work

_CHECKPOINT_MILLISECONDS = 5000

# A lease that outlives its attempt keeps others off a GPU whose host hasn't confirmed the attempt's death.
_IDLE = (
    runs.c.owner.is_(None)
    & runs.c.id.not_in(select(firings.c.run_id).where(~firings.c.concluded, firings.c.run_id.is_not(None)))
    & runs.c.id.not_in(select(jobs.c.run_id).join(attempts).join(leases))
)


def old_runs(connection: Connection, before: datetime, scratch_before: datetime) -> list[int]:
    """Oldest first, and none that is still at work."""
    old = (runs.c.started_at < before) | ((runs.c.kind == RunKind.SCRATCH) & (runs.c.started_at < scratch_before))
    return list(connection.scalars(select(runs.c.id).where(old, _IDLE).order_by(runs.c.started_at, runs.c.id)))


def newest_runs(connection: Connection, branches_since: datetime) -> set[int]:
    """Those that the matrix shows. A job that never ran is no baseline, but its cell mustn't show an older one."""
    newest_first = jobs.c.started_at.desc(), jobs.c.run_id.desc()
    age = func.row_number().over(partition_by=(jobs.c.series_id, jobs.c.branch), order_by=newest_first)
    alive = jobs.c.branch.is_not(None) & ((jobs.c.branch == MAIN) | (jobs.c.started_at >= branches_since))
    ranked = select(jobs.c.run_id, age.label("age")).where(alive).subquery()
    return set(connection.scalars(select(ranked.c.run_id).where(ranked.c.age == 1)))


def delete_idle_run(connection: Connection, run_id: int) -> bool:
    """False where somebody has resumed it in the meantime."""
    return bool(connection.execute(delete(runs).where(runs.c.id == run_id, _IDLE)).rowcount)


def delete_unreferenced(connection: Connection) -> None:
    connection.execute(
        delete(tests).where(
            tests.c.id.not_in(select(results.c.test_id)),
            tests.c.id.not_in(select(moves.c.old_test_id)),
            tests.c.id.not_in(select(moves.c.new_test_id)),
        )
    )
    remarked = select(results.c.remark_id).where(results.c.remark_id.is_not(None))
    connection.execute(delete(remarks).where(remarks.c.id.not_in(remarked)))
    prune_definitions(connection)
    prune_work(connection)


def inputs_in_use(connection: Connection, since: datetime, doomed: set[int]) -> list[tuple[JobSpec, Lock | None]]:
    """Of the jobs that were attempted since then, that are at work, or that `farm resume` would take up."""
    attempted: ColumnElement[bool] = jobs.c.id.in_(select(attempts.c.job_id).where(attempts.c.started_at >= since))
    at_work = jobs.c.run_id.in_(select(runs.c.id).where(~_IDLE))
    query = select(jobs.c.run_id, jobs.c.spec, jobs.c.lock, attempted.label("attempted")).where(
        jobs.c.spec.is_not(None), attempted | at_work | (jobs.c.status != Status.COMPLETE)
    )
    return [
        (JobSpec.model_validate_json(row.spec), Lock.model_validate_json(row.lock) if row.lock else None)
        for row in connection.execute(query)
        if row.attempted or row.run_id not in doomed
    ]


def database_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, path.with_name(f"{path.name}-wal")) if file.exists())


def has_free_pages(connection: Connection) -> bool:
    return bool(connection.exec_driver_sql("PRAGMA freelist_count").scalar())


def compact(path: Path) -> None:
    """Rewrites the file without its free pages. Writers wait meanwhile."""
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)) as connection:
            connection.execute("VACUUM")
            # The file shrinks at a checkpoint. Where a reader holds this one up, a later one does it.
            connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_MILLISECONDS}")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.Error as error:
        raise StoreError(f"{path} wasn't compacted: {error}") from error
