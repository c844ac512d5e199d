"""Two runs or two environments side by side."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.model.audits import Diff, JobDiff
from orchestrator.model.errors import NotFound
from orchestrator.model.findings import Difference, RunRef
from orchestrator.model.records import Job, Run
from orchestrator.model.results import Outcome
from orchestrator.service.comparisons import diff_jobs
from orchestrator.service.farm import Farm
from orchestrator.service.findings.refresh import audit_changes
from orchestrator.service.lookup import find_jobs, find_run
from orchestrator.service.views.parts import JobBrief, Paging, RunBrief, Searched, View, job_briefs, page_of
from orchestrator.store import lineage, runs

RUNS_OFFERED = 50
Side = Outcome | Literal["absent"]


class ComparisonQuery(Searched):
    before: str | None = None
    """A run. Default: the one that `after` was audited against, or `after` itself where two environments are named."""
    after: str | None = None
    """A run. Default: the newest."""
    suite: str | None = None
    before_env: str | None = None
    after_env: str | None = None
    was: Side | None = None
    now: Side | None = None


@dataclass(frozen=True)
class Tally:
    was: Side
    now: Side
    tests: int


@dataclass(frozen=True)
class Pair:
    before: JobBrief
    after: JobBrief
    transitions: list[Tally]
    """Those that lose a pass first."""
    unchanged: int
    differences: tuple[Difference, ...]


@dataclass(frozen=True)
class ChangedTest:
    pair: int
    """Its place in `pairs`, from 0."""
    id: str
    was: Side
    now: Side
    reason: str


@dataclass(frozen=True)
class ComparisonView(View):
    before: RunBrief | None
    """Null where there is nothing earlier."""
    after: RunBrief | None
    runs: list[RunBrief]
    """The newest, to choose from."""
    suites: list[str]
    environments: list[str]
    pairs: list[Pair]
    unpaired: list[JobBrief]
    changes: list[ChangedTest]
    paging: Paging


def comparison_view(farm: Farm, query: ComparisonQuery) -> ComparisonView:
    with farm.database.read() as connection:
        offered = list(map(RunBrief.of, runs.list_runs(connection, limit=RUNS_OFFERED)))
    if not offered and not (query.before or query.after):
        return ComparisonView(None, None, [], [], [], [], [], *page_of([], query.page))
    after = find_run(farm, query.after)
    before = _before(farm, after, query)
    every = [*find_jobs(farm, after), *(find_jobs(farm, before) if before else [])]
    diff = _diff(farm, before, after, query) if before else Diff(after, after, [], [])
    diffs = sorted(diff.jobs, key=lambda it: not it.transitions)
    with farm.database.read() as connection:
        briefs = {brief.id: brief for brief in job_briefs(connection, every)}
    changes, paging = page_of(_changes(diffs, query), query.page)
    return ComparisonView(
        before=RunBrief.of(before) if before else None,
        after=RunBrief.of(after),
        runs=list(dict.fromkeys([*offered, *(RunBrief.of(run) for run in (after, before) if run)])),
        suites=sorted({job.suite for job in every}),
        environments=sorted({job.environment.name for job in every}),
        pairs=[
            Pair(briefs[it.before.id], briefs[it.after.id], _tallies(it), it.unchanged, it.differences) for it in diffs
        ],
        unpaired=[briefs[job.id] for job in diff.unpaired],
        changes=changes,
        paging=paging,
    )


def _before(farm: Farm, after: Run, query: ComparisonQuery) -> Run | None:
    if query.before:
        return find_run(farm, query.before)
    if query.before_env and query.after_env and query.before_env != query.after_env:
        return after
    audit_changes(farm)
    its_jobs = find_jobs(farm, after, query.suite, query.after_env or query.before_env)
    with farm.database.read() as connection:
        pairs = [lineage.forerunners(connection, job, after.branch, RunRef.of(after)) for job in its_jobs]
        earlier = next((job for on_branch in zip(*pairs, strict=True) for job in on_branch if job), None)
        return runs.get_run(connection, earlier.run_id) if earlier else None


def _diff(farm: Farm, before: Run, after: Run, query: ComparisonQuery) -> Diff:
    """An environment that is named for one side holds for both, on another driver if need be."""
    later = find_jobs(farm, after, query.suite, query.after_env or query.before_env)
    try:
        earlier = find_jobs(farm, before, query.suite, query.before_env or query.after_env)
    except NotFound:
        if query.before_env or not (query.after_env and later[0].environment.driver):
            raise
        earlier = find_jobs(farm, before, query.suite, later[0].environment.family)
    return (
        diff_jobs(farm, earlier, later) if _share_a_suite(earlier, later) else Diff(before, after, [], earlier + later)
    )


def _share_a_suite(earlier: Sequence[Job], later: Sequence[Job]) -> bool:
    return bool({job.suite for job in earlier} & {job.suite for job in later})


def _tallies(diff: JobDiff) -> list[Tally]:
    counts: Counter[tuple[Side, Side]] = Counter()
    for transition in diff.transitions:
        counts[transition.before or "absent", transition.after or "absent"] += len(transition.tests)
    return [Tally(was, now, tests) for (was, now), tests in counts.items()]


def _changes(diffs: Sequence[JobDiff], query: ComparisonQuery) -> list[ChangedTest]:
    every = (
        ChangedTest(number, test, transition.before or "absent", transition.after or "absent", transition.reason)
        for number, diff in enumerate(diffs)
        for transition in diff.transitions
        for test in transition.tests
    )
    return [
        it
        for it in every
        if query.was in (None, it.was) and query.now in (None, it.now) and query.finds(it.id, it.reason)
    ]
