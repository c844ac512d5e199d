"""Short, indexed walks back in time, whose cost doesn't depend on how much history is stored."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, select, update

from orchestrator.model.job import Status
from orchestrator.model.records import Job, RunKind
from orchestrator.model.results import Outcome
from orchestrator.store.jobs import SELECT_JOBS, job_from_row
from orchestrator.store.tables import among, jobs, runs

RUNS_SEARCHED_FOR_BRANCHES = 50
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}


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
