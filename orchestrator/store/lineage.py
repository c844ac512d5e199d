"""Which job comes before which in a series, and whose audits are stale."""

from collections.abc import Iterator
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Connection, Select, and_, exists, literal, select, tuple_, update

from orchestrator.model.baselines import runs_named
from orchestrator.model.findings import RunRef
from orchestrator.model.job import ACTIVE
from orchestrator.model.records import MAIN, Job
from orchestrator.store.audit_tables import audits
from orchestrator.store.audits import audit_of, inheritance_of
from orchestrator.store.jobs import SELECT_JOBS, job_from_row
from orchestrator.store.tables import jobs, runs, series

# Values of `jobs.audited` below any version of the rules.
CHANGED = 0
"""Its own results or acceptances changed, so whatever follows it is stale too."""
INHERITS_CHANGE = -1
"""What follows it is stale only if its audit comes out differently."""

OUTDATED = 1
"""The first version of the rules."""

_ENDED = jobs.c.status.not_in(sorted(ACTIVE))
_PLACE = tuple_(jobs.c.started_at, jobs.c.run_id)
_OLDEST_FIRST = jobs.c.started_at, jobs.c.run_id
_NEWEST_FIRST = jobs.c.started_at.desc(), jobs.c.run_id.desc()


def oldest_stale_job(connection: Connection, version: int) -> Job | None:
    # Given a list, SQLite reads only the first job of each value from the index. A range would be sorted whole.
    stale = jobs.c.audited.in_(range(INHERITS_CHANGE, version))
    oldest = select(jobs.c.id).where(stale, _ENDED).order_by(*_OLDEST_FIRST).limit(1)
    return _first(connection, SELECT_JOBS.where(jobs.c.id == oldest.scalar_subquery()))


def has_outdated_job(connection: Connection, version: int) -> bool:
    return bool(connection.scalar(select(exists().where(jobs.c.audited >= OUTDATED, jobs.c.audited < version))))


def has_changed(connection: Connection, job_id: int) -> bool:
    return bool(connection.scalar(select(jobs.c.audited == CHANGED).where(jobs.c.id == job_id)))


def mark_audited(connection: Connection, job_id: int, version: int) -> None:
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(audited=version))


def mark_all_outdated(connection: Connection) -> None:
    connection.execute(update(jobs).where(jobs.c.audited > OUTDATED).values(audited=OUTDATED))


def mark_heirs_stale(connection: Connection, job: Job, branch: str, run: RunRef, version: int) -> None:
    """The next job on its branch and, from main, the other branches' jobs up to that one.

    An outdated job is due anyway. Marked, it would draw whoever audits only changes through all of history.
    """
    later = [jobs.c.series_id == job.series_id, _place(run) < _PLACE]
    query = select(jobs.c.id, *_OLDEST_FIRST).where(*later, jobs.c.branch == branch, _ENDED)
    following = connection.execute(query.order_by(*_OLDEST_FIRST).limit(1)).first()
    if following:
        _mark_stale(connection, jobs.c.id == following.id, version)
    if branch == MAIN:
        # Through the runs' index on time, since that of the jobs starts with the branch.
        meanwhile = select(runs.c.id).where(runs.c.started_at >= _moment(run), runs.c.branch != MAIN)
        if following:
            meanwhile = meanwhile.where(runs.c.started_at <= following.started_at)
        for run_id in connection.scalars(meanwhile).all():
            _mark_stale(connection, and_(jobs.c.run_id == run_id, *later), version)


def job_before(connection: Connection, series_id: int, branch: str, run: RunRef) -> Job | None:
    """The last that ended, however it did."""
    query = _line(series_id, branch).where(_place(run) > _PLACE)
    return _first(connection, query)


def predecessor(connection: Connection, series_id: int, branch: str, before: RunRef | None = None) -> Job | None:
    """The last job that counts as history; without `before`, the newest."""
    query = _line(series_id, branch).join(audits, audits.c.job_id == jobs.c.id).where(audits.c.is_history)
    return _first(connection, query.where(_place(before) > _PLACE) if before else query)


def job_in_run(connection: Connection, series_id: int, run_id: int) -> Job | None:
    return _first(connection, SELECT_JOBS.where(jobs.c.run_id == run_id, jobs.c.series_id == series_id))


def all_series(connection: Connection) -> dict[tuple[str, str], int]:
    """Their ids, by suite and environment."""
    return {(row.suite, row.environment): row.id for row in connection.execute(select(series))}


def referenced_runs(connection: Connection, branches_since: datetime | None = None) -> set[int]:
    """The runs that a baseline or an open finding refers to, and that pruning must spare.

    Audits must be up to date. A branch other than main whose last job is older than `branches_since` holds on to none.
    """
    lines = select(jobs.c.series_id, jobs.c.branch).where(jobs.c.branch.is_not(None)).distinct()
    if branches_since:
        lines = lines.where((jobs.c.branch == MAIN) | (jobs.c.started_at >= branches_since))
    heads = (predecessor(connection, series_id, branch) for series_id, branch in connection.execute(lines).all())
    return {run_id for head in heads if head for run_id in _referenced_by(connection, head)}


def _referenced_by(connection: Connection, head: Job) -> Iterator[int]:
    taken, audit = inheritance_of(connection, head.id), audit_of(connection, head.id)
    yield head.run_id
    yield from (run.id for run in runs_named(taken.own) | runs_named(taken.main))
    for finding in audit.findings if audit else ():
        if finding.evidence.baseline_run and finding.evidence.first_run:
            yield from (finding.evidence.baseline_run.id, finding.evidence.first_run.id)


def _line(series_id: int, branch: str) -> Select[*tuple[object, ...]]:
    return SELECT_JOBS.where(jobs.c.series_id == series_id, jobs.c.branch == branch, _ENDED).order_by(*_NEWEST_FIRST)


def _moment(run: RunRef) -> datetime:
    return datetime.fromtimestamp(run.at, UTC)


def _place(run: RunRef) -> ColumnElement[tuple[object, ...]]:
    return tuple_(literal(run.at), literal(run.id))


def _mark_stale(connection: Connection, which: ColumnElement[bool], version: int) -> None:
    connection.execute(update(jobs).where(which, jobs.c.audited >= version).values(audited=INHERITS_CHANGE))


def _first(connection: Connection, query: Select[*tuple[object, ...]]) -> Job | None:
    row = connection.execute(query.limit(1)).first()
    return job_from_row(row) if row else None
