"""Which jobs a view is about: those of one run, or the latest of each suite and environment on a branch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from orchestrator.config.files import suggest
from orchestrator.model.errors import NotFound
from orchestrator.model.job import ACTIVE
from orchestrator.model.records import MAIN, Job
from orchestrator.service.views.parts import Query, RunBrief
from orchestrator.store import jobs, runs, timelines
from orchestrator.store.database import Connection
from orchestrator.store.timelines import Point, Series

RECENT_JOBS = 14
RETIRED_AFTER = timedelta(days=90)
"""Before the branch's newest job."""


class BranchScope(Query):
    branch: str | None = None
    """Default: main, or in a farm without it the newest run's."""
    suite: str | None = None
    env: str | None = None
    """An environment's full name."""
    retired: bool = False
    """Include suites and environments that last ran 90 days before the branch's newest job."""


class Scope(BranchScope):
    run: str | None = None
    """An id or a label. Default: the latest job of each suite and environment on the branch."""


@dataclass(frozen=True)
class Scoped:
    """What was chosen, and what else could be."""

    run: RunBrief | None
    branch: str
    suite: str | None
    environment: str | None
    branches: list[str]
    suites: list[str]
    environments: list[str]
    retired: int = 0
    """How many pairs of a suite and an environment were left out for their age."""


@dataclass(frozen=True)
class Line:
    series_id: int
    suite: str
    environment: str
    points: list[Point]
    """Newest first, and never empty."""

    @property
    def ended(self) -> list[Point]:
        return [point for point in self.points if point.status not in ACTIVE]

    @property
    def telling(self) -> Point:
        """The latest job that says something about the whole suite, as far as there is one."""
        return max(self.points, key=lambda point: (point.is_full, bool(point.counts)))


def lines_in(connection: Connection, scope: BranchScope, length: int = RECENT_JOBS) -> tuple[Scoped, list[Line]]:
    branches = timelines.recent_branches(connection)
    if MAIN in branches or not branches or timelines.series_on(connection, MAIN):
        branches = list(dict.fromkeys([MAIN, *branches]))
    branch = scope.branch or branches[0]
    known = timelines.series_on(connection, branch)
    if not known and branch not in branches:
        raise NotFound(f"branch: no runs on {branch!r}; {suggest(branch, branches)}")
    suites, environments = _offered(scope, [(it.suite, it.environment) for it in known], f"on {branch}")
    chosen = [it for it in known if _is_chosen(scope, it.suite, it.environment)]
    lines = [
        Line(it.id, it.suite, it.environment, timelines.timeline(connection, it.id, branch, length))
        for it in (chosen if scope.retired else _current(chosen))
    ]
    offered = list(dict.fromkeys([*branches, branch])), suites, environments
    return Scoped(None, branch, scope.suite, scope.env, *offered, retired=len(chosen) - len(lines)), lines


def jobs_in(connection: Connection, scope: Scope) -> tuple[Scoped, list[Job]]:
    if scope.run is None:
        scoped, lines = lines_in(connection, scope)
        return scoped, [jobs.get_job(connection, line.telling.job) for line in lines]
    run = runs.find_run(connection, scope.run)
    every = jobs.jobs_of(connection, run.id)
    offered = _offered(scope, [(job.suite, job.environment.name) for job in every], f"in {run.title}")
    chosen = [job for job in every if _is_chosen(scope, job.suite, job.environment.name)]
    return Scoped(RunBrief.of(run), run.branch, scope.suite, scope.env, [run.branch], *offered), chosen


def _current(chosen: Sequence[Series]) -> list[Series]:
    newest = max((it.last_started_at for it in chosen), default=None)
    return [it for it in chosen if newest and newest - it.last_started_at < RETIRED_AFTER]


def _is_chosen(scope: BranchScope, suite: str, environment: str) -> bool:
    return scope.suite in (None, suite) and scope.env in (None, environment)


def _offered(scope: BranchScope, pairs: Collection[tuple[str, str]], where: str) -> tuple[list[str], list[str]]:
    suites, environments = (sorted({pair[axis] for pair in pairs}) for axis in (0, 1))
    for name, chosen, known in (("suite", scope.suite, suites), ("env", scope.env, environments)):
        if chosen is not None and chosen not in known:
            raise NotFound(f"{name}: no {chosen!r} {where}" + (f"; {suggest(chosen, known)}" if known else ""))
    return suites, environments
