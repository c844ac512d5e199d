"""Which job comes before which in a series and whose audits are stale, by walks that don't grow with history."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, and_, exists, func, literal, select, tuple_, update

from orchestrator.model.baselines import runs_named
from orchestrator.model.findings import RunRef
from orchestrator.model.job import ACTIVE, COMMIT_LENGTH, Status
from orchestrator.model.origins import COMMIT_SHOWN
from orchestrator.model.records import MAIN, Job, RunKind
from orchestrator.model.results import Outcome
from orchestrator.store.audits import audit_of, inheritance_of
from orchestrator.store.columns import among
from orchestrator.store.jobs import SELECT_JOBS, job_from_row
from orchestrator.store.runs import get_run
from orchestrator.store.schema import audits, jobs, origins, runs, series

RUNS_SEARCHED_FOR_BRANCHES = 50
JOBS_SEARCHED_FOR_FORK = 200
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}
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


@dataclass(frozen=True)
class Point:
    """One job of a series, as far as a chart needs it."""

    job: int
    run: int
    label: str | None
    started_at: datetime
    status: Status
    partial: bool
    counts: dict[Outcome, int]

    @property
    def is_full(self) -> bool:
        return self.status is Status.COMPLETE and not self.partial


class Series(NamedTuple):
    id: int
    suite: str
    environment: str
    last_started_at: datetime
    family: str
    since: datetime | None


def timeline(connection: Connection, series_id: int, branch: str, limit: int, offset: int = 0) -> list[Point]:
    """Newest first. A family's first series with a driver reaches back into the one without."""
    points = (
        "SELECT jobs.id, run_id, label, jobs.started_at, status, partial, counts"
        " FROM jobs CROSS JOIN runs ON runs.id = run_id WHERE jobs.branch = :branch AND series_id ="
    )
    former = (
        "SELECT former.id FROM series AS own JOIN series AS former"
        " ON former.suite = own.suite AND former.environment = own.keyed_as WHERE own.id = :own"
    )
    rows = connection.exec_driver_sql(
        f"{points} :own UNION ALL {points} ({former}) AND jobs.started_at < (SELECT since FROM series WHERE id = :own)"
        " ORDER BY 4 DESC, 2 DESC LIMIT :limit OFFSET :offset",
        {"own": series_id, "branch": branch, "limit": limit, "offset": offset},
    )
    return [
        Point(job, run, label, datetime.fromtimestamp(at, UTC), Status(status), bool(partial), _counts(counts))
        for job, run, label, at, status, partial, counts in rows
    ]


def series_on(connection: Connection, branch: str) -> list[Series]:
    """Those that have a job on the branch."""
    rows = connection.exec_driver_sql(
        "SELECT id, suite, environment, (SELECT max(started_at) FROM jobs WHERE series_id = series.id AND branch = ?)"
        ", family, since FROM series ORDER BY suite, environment",
        (branch,),
    )
    return [
        Series(
            number, suite, name, datetime.fromtimestamp(at, UTC), family, since and datetime.fromtimestamp(since, UTC)
        )
        for number, suite, name, at, family, since in rows
        if at is not None
    ]


def recent_branches(connection: Connection) -> list[str]:
    """The most recently used first."""
    newest = select(runs.c.branch).where(runs.c.kind != RunKind.SCRATCH).order_by(runs.c.started_at.desc())
    return list(dict.fromkeys(connection.scalars(newest.limit(RUNS_SEARCHED_FOR_BRANCHES))))


def jobs_by_run(connection: Connection, run_ids: Sequence[int]) -> dict[int, list[Job]]:
    found: dict[int, list[Job]] = {run_id: [] for run_id in run_ids}
    for row in connection.execute(SELECT_JOBS.where(among(jobs.c.run_id, run_ids)).order_by(jobs.c.id)):
        found[row.run_id].append(job_from_row(row))
    return found


def runs_started_at(connection: Connection, moment: datetime) -> list[int]:
    return list(connection.scalars(select(runs.c.id).where(runs.c.started_at == moment)))


def backdate_run(connection: Connection, run_id: int, moment: datetime) -> None:
    """Only before any of its jobs has ended, since audits follow the order of runs."""
    connection.execute(update(runs).where(runs.c.id == run_id).values(started_at=moment))
    connection.execute(update(jobs).where(jobs.c.run_id == run_id).values(started_at=moment))


def _counts(stored: str) -> dict[Outcome, int]:
    return {_OUTCOMES[outcome]: count for outcome, count in json.loads(stored).items()}


class Kin(NamedTuple):
    """A series that differs from another only in the driver."""

    id: int
    key_name: str
    until: datetime | None
    """What was accepted in its runs before this holds for the other too. None for all of them."""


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
    """The next job on its branch and, from main, the other branches' jobs up to that one. So too its kin's.

    An outdated job is due anyway. Marked, it would draw whoever audits only changes through all of history.
    """
    later = [jobs.c.series_id == job.series_id, _place(run) < _PLACE]
    query = select(jobs.c.id, *_OLDEST_FIRST).where(*later, jobs.c.branch == branch, _ENDED)
    following = connection.execute(query.order_by(*_OLDEST_FIRST).limit(1)).first()
    if following:
        _mark_stale(connection, jobs.c.id == following.id, version)
    if kin := [it.id for it in kin_of(connection, job.series_id)]:
        until = [jobs.c.started_at <= following.started_at] if following else []
        _mark_stale(connection, and_(jobs.c.series_id.in_(kin), _place(run) < _PLACE, *until), version)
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


def last_at(connection: Connection, series_id: int, commits: Collection[str], before: RunRef) -> Job | None:
    """Of main's recent jobs that count as history, the last that ran one of these commits."""
    revision = func.substr(
        select(origins.c.revision).where(origins.c.job_id == jobs.c.id).correlate(jobs).scalar_subquery(),
        1,
        COMMIT_LENGTH,
    )
    recent = _line(series_id, MAIN).where(_place(before) > _PLACE).with_only_columns(jobs.c.id)
    query = _line(series_id, MAIN).join(audits, audits.c.job_id == jobs.c.id).where(audits.c.is_history)
    searched = jobs.c.id.in_(recent.limit(JOBS_SEARCHED_FOR_FORK).correlate(None))
    # An import may have been given a shortened commit.
    spellings = (commit[:length] for commit in commits for length in range(COMMIT_SHOWN, COMMIT_LENGTH + 1))
    return _first(connection, query.where(searched, among(revision, spellings)))


def silent_series(connection: Connection, run: RunRef, branch: str) -> list[tuple[Job, RunRef]]:
    """The last job before this run of each series on the branch that has none in it."""
    absent = select(series.c.id).where(series.c.id.not_in(select(jobs.c.series_id).where(jobs.c.run_id == run.id)))
    last = (job_before(connection, series_id, branch, run) for series_id in connection.scalars(absent).all())
    return [(job, RunRef.of(get_run(connection, job.run_id))) for job in last if job]


def kin_of(connection: Connection, series_id: int) -> list[Kin]:
    """The newest series first."""
    rows = connection.exec_driver_sql(
        "SELECT kin.id, coalesce(kin.keyed_as, kin.environment), CASE WHEN own.environment != family THEN own.since END"
        " FROM series AS own JOIN series AS kin USING (suite, family) WHERE own.id = ? AND kin.id != own.id"
        " ORDER BY kin.id DESC",
        (series_id,),
    )
    return [Kin(number, name, None if at is None else datetime.fromtimestamp(at, UTC)) for number, name, at in rows]


def newest_of(connection: Connection, series_ids: list[int], branch: str, before: RunRef | None = None) -> Job | None:
    """The latest of their predecessors; within one run, that of the series listed first."""
    heads = [head for it in series_ids if (head := predecessor(connection, it, branch, before))]
    if len(heads) < 2:
        return next(iter(heads), None)
    newest = select(jobs.c.run_id).where(jobs.c.id.in_([head.id for head in heads])).order_by(*_NEWEST_FIRST)
    run_id = connection.scalar(newest.limit(1))
    return next(head for head in heads if head.run_id == run_id)


def forerunners(connection: Connection, job: Job, branch: str, run: RunRef) -> tuple[Job | None, Job | None]:
    """The jobs that it inherits from: on its own branch and, unless that is main, on main.

    Kin stand in until a driver has a history of its own. A job whose driver isn't known follows any of them.
    """
    own, kin = [job.series_id], [it.id for it in kin_of(connection, job.series_id)]
    if not job.environment.driver:
        own, kin = own + kin, []
    on_main = newest_of(connection, own, MAIN, run)
    if branch == MAIN:
        return on_main or newest_of(connection, kin, MAIN, run), None
    on_branch = newest_of(connection, own, branch, run)
    if on_main:
        return on_branch, on_main
    return on_branch or newest_of(connection, kin, branch, run), newest_of(connection, kin, MAIN, run)


def series_in_run(connection: Connection, series_id: int, run_id: int) -> int | None:
    """The series whose job in that run its baselines come from: itself, or failing that one of its kin."""
    family = [series_id, *(it.id for it in kin_of(connection, series_id))]
    query = select(jobs.c.series_id, audits.c.is_history).outerjoin_from(jobs, audits)
    rows = connection.execute(query.where(jobs.c.run_id == run_id, jobs.c.series_id.in_(family)))
    found = {row.series_id: row.is_history for row in rows}
    return max((it for it in family if it in found), key=lambda it: bool(found[it]), default=None)


def series_named(connection: Connection, suite: str, name: str) -> list[int]:
    """The one of that name or, for a name without a driver, its whole family."""
    named = (series.c.environment == name) | (series.c.family == name)
    return list(connection.scalars(select(series.c.id).where(series.c.suite == suite, named).order_by(-series.c.id)))


def job_in_run(connection: Connection, series_id: int, run_id: int) -> Job | None:
    return _first(connection, SELECT_JOBS.where(jobs.c.run_id == run_id, jobs.c.series_id == series_id))


def all_series(connection: Connection) -> dict[tuple[str, str], int]:
    """Their ids, by suite and by each name of the environment."""
    rows = connection.execute(select(series)).all()
    return {(row.suite, row.family): row.id for row in rows} | {(row.suite, row.environment): row.id for row in rows}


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
    if taken.behind and taken.main_run:
        yield taken.main_run.id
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
