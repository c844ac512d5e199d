"""Which jobs a view shows: those of one run, or the latest of each suite and environment on a branch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from orchestrator.config.files import suggest
from orchestrator.model.errors import NotFound
from orchestrator.model.job import ACTIVE
from orchestrator.model.records import MAIN, Job
from orchestrator.service.views.parts import Query, RunBrief
from orchestrator.store import jobs, lineage, runs
from orchestrator.store.database import Connection
from orchestrator.store.lineage import Point, Series

RECENT_JOBS = 14
RETIRED_AFTER = timedelta(days=90)
"""Before the branch's newest job."""
REPLACED_AFTER = timedelta(hours=36)
"""How long a new driver must have run alone, so that one which runs beside the old doesn't retire it."""


class BranchScope(Query):
    branch: str | None = None
    """Default: main, or in a farm without it the newest run's."""
    suite: str | None = None
    env: str | None = None
    """An environment's full name. Without its driver, it stands for every driver."""
    retired: bool = False
    """Include suites and environments that last ran 90 days before the branch's newest job, and replaced drivers."""


class Scope(BranchScope):
    run: str | None = None
    """An id or a label. Default: the latest job of each suite and environment on the branch."""


@dataclass(frozen=True)
class Scoped:
    """The chosen scope, and the branches, suites and environments that a page offers."""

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
class Timeline:
    """The recent jobs of one suite in one environment."""

    series_id: int
    suite: str
    environment: str
    points: list[Point]
    """Newest first, and never empty."""

    @property
    def ended(self) -> list[Point]:
        return [point for point in self.points if point.status not in ACTIVE]

    @property
    def current(self) -> list[Point]:
        """The ended jobs back to the latest full one, which together say how things stand."""
        ended = self.ended
        return ended[: next((age + 1 for age, point in enumerate(ended) if point.is_full), None)]

    @property
    def representative(self) -> Point:
        """The latest full job, or else the latest with any results, or else the latest."""
        return max(self.points, key=lambda point: (point.is_full, bool(point.counts)))


def timelines_in(
    connection: Connection, scope: BranchScope, length: int = RECENT_JOBS
) -> tuple[Scoped, list[Timeline]]:
    branches = lineage.recent_branches(connection)
    if MAIN in branches or not branches or lineage.series_on(connection, MAIN):
        branches = list(dict.fromkeys([MAIN, *branches]))
    branch = scope.branch or branches[0]
    known = lineage.series_on(connection, branch)
    if not known and branch not in branches:
        raise NotFound(f"branch: no runs on {branch!r}; {suggest(branch, branches)}")
    suites, environments = _offered(scope, [(it.suite, it.environment, it.family) for it in known], f"on {branch}")
    chosen = [it for it in known if _is_chosen(scope, it.suite, it.environment, it.family)]
    timelines = [
        Timeline(it.id, it.suite, it.environment, lineage.timeline(connection, it.id, branch, length))
        for it in (chosen if scope.retired else _current(chosen))
    ]
    offered = list(dict.fromkeys([*branches, branch])), suites, environments
    return Scoped(None, branch, scope.suite, scope.env, *offered, retired=len(chosen) - len(timelines)), timelines


def jobs_in(connection: Connection, scope: Scope) -> tuple[Scoped, list[Job]]:
    if scope.run is None:
        scoped, timelines = timelines_in(connection, scope)
        return scoped, [jobs.get_job(connection, timeline.representative.job) for timeline in timelines]
    run = runs.find_run(connection, scope.run)
    every = jobs.jobs_of(connection, run.id)
    offered = _offered(scope, [(job.suite, *job.environment.names) for job in every], f"in {run.title}")
    chosen = [job for job in every if _is_chosen(scope, job.suite, *job.environment.names)]
    return Scoped(RunBrief.of(run), run.branch, scope.suite, scope.env, [run.branch], *offered), chosen


def _current(chosen: Sequence[Series]) -> list[Series]:
    newest = max((it.last_started_at for it in chosen), default=None)
    recent = [it for it in chosen if newest and newest - it.last_started_at < RETIRED_AFTER]
    families: dict[tuple[str, str], list[Series]] = {}
    for it in recent:
        families.setdefault((it.suite, it.family), []).append(it)
    return [it for it in recent if not any(_replaces(kin, it) for kin in families[it.suite, it.family])]


def _replaces(new: Series, old: Series) -> bool:
    came_after = new.since is not None and new.since > old.last_started_at
    went_on = new.last_started_at - old.last_started_at > REPLACED_AFTER
    had_no_driver = old.environment == old.family
    return (came_after or went_on) if had_no_driver else (came_after and went_on)


def _is_chosen(scope: BranchScope, suite: str, *names: str) -> bool:
    return scope.suite in (None, suite) and scope.env in (None, *names)


def _offered(scope: BranchScope, named: Collection[tuple[str, ...]], where: str) -> tuple[list[str], list[str]]:
    """`named` holds a suite and the names of an environment, its own first."""
    suites, environments = (sorted({names[axis] for names in named}) for axis in (0, 1))
    if scope.env and scope.env not in environments and any(scope.env in names[1:] for names in named):
        environments.append(scope.env)
    for name, chosen, known in (("suite", scope.suite, suites), ("env", scope.env, environments)):
        if chosen is not None and chosen not in known:
            raise NotFound(f"{name}: no {chosen!r} {where}" + (f"; {suggest(chosen, known)}" if known else ""))
    return suites, environments
