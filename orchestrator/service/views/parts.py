"""What most views are made of: the jobs in scope, queries, pages of long lists, and short accounts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from orchestrator.config.files import suggest
from orchestrator.model.environment import short_names
from orchestrator.model.errors import NotFound
from orchestrator.model.job import ACTIVE, Status
from orchestrator.model.records import MAIN, Job, Run, RunKind
from orchestrator.model.results import Outcome
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.store import jobs, lineage, runs
from orchestrator.store.database import Connection
from orchestrator.store.lineage import Point, Series

Item = TypeVar("Item")
PAGE_SIZE = 100
MAX_PAGE = 100_000
RECENT_JOBS = 14
RETIRED_AFTER = timedelta(days=90)
"""Before the branch's newest job."""
REPLACED_AFTER = timedelta(hours=36)
"""How long a new driver must have run alone, so that one which runs beside the old doesn't retire it."""


class Query(BaseModel):
    """The parameters of a page's URL."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, str_max_length=20_000)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, given: Any) -> Any:
        """A form also sends the fields that were left empty."""
        return {name: value for name, value in given.items() if value != ""} if isinstance(given, dict) else given


class Paged(Query):
    page: int = Field(1, ge=1, le=MAX_PAGE)


class Searched(Paged):
    q: str = ""
    """Words that must all occur, in any case."""

    def finds(self, *texts: str | None) -> bool:
        joined = "\n".join(filter(None, texts)).casefold() if self.q else ""
        return all(word in joined for word in self.q.casefold().split())


@dataclass(frozen=True)
class View:
    format: int = field(default=FORMAT_VERSION, kw_only=True)


@dataclass(frozen=True)
class Paging:
    page: int
    size: int
    more: bool
    total: int | None = None
    """Unknown for lists that reach back through history."""


def page_of(items: Sequence[Item], page: int, size: int = PAGE_SIZE) -> tuple[list[Item], Paging]:
    return list(items[(page - 1) * size : page * size]), Paging(page, size, page * size < len(items), len(items))


@dataclass(frozen=True)
class RunBrief:
    id: int
    label: str | None
    branch: str
    kind: RunKind
    started_at: datetime

    @classmethod
    def of(cls, run: Run) -> "RunBrief":
        return cls(run.id, run.label, run.branch, run.kind, run.started_at)


@dataclass(frozen=True)
class JobBrief:
    id: int
    run: RunBrief
    suite: str
    environment: str
    short_environment: str
    """Without the axes that its neighbours in the view share."""
    status: Status
    detail: str
    partial: bool
    counts: dict[Outcome, int]


def job_briefs(connection: Connection, shown: Sequence[Job]) -> list[JobBrief]:
    its_runs = runs.runs_by_id(connection, [job.run_id for job in shown])
    short = short_names([job.environment for job in shown])
    return [
        JobBrief(
            id=job.id,
            run=RunBrief.of(its_runs[job.run_id]),
            suite=job.suite,
            environment=job.environment.name,
            short_environment=short[job.environment.name],
            status=job.status,
            detail=job.detail,
            partial=job.partial,
            counts=job.counts,
        )
        for job in shown
    ]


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
    branches = lineage.recent_branches(connection)
    if MAIN in branches or not branches or lineage.series_on(connection, MAIN):
        branches = list(dict.fromkeys([MAIN, *branches]))
    branch = scope.branch or branches[0]
    known = lineage.series_on(connection, branch)
    if not known and branch not in branches:
        raise NotFound(f"branch: no runs on {branch!r}; {suggest(branch, branches)}")
    suites, environments = _offered(scope, [(it.suite, it.environment, it.family) for it in known], f"on {branch}")
    chosen = [it for it in known if _is_chosen(scope, it.suite, it.environment, it.family)]
    lines = [
        Line(it.id, it.suite, it.environment, lineage.timeline(connection, it.id, branch, length))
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
