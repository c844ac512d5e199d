"""The tests that a count links to, and one test's history."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from orchestrator.audit.keys import shapes_of
from orchestrator.audit.outlines import Code
from orchestrator.model.audits import Appearance
from orchestrator.model.environment import short_names
from orchestrator.model.expectations import why_by_test
from orchestrator.model.findings import Handled
from orchestrator.model.job import ACTIVE, Status
from orchestrator.model.records import Job
from orchestrator.model.results import FAILING, PASSING, Outcome, Result
from orchestrator.service.comparisons import DEFAULT_RUNS, history_of
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import KnownFailures
from orchestrator.service.lookup import live_results, with_live_results
from orchestrator.service.views.documents.runs import ResultEntry, result_entry
from orchestrator.service.views.parts import (
    PAGE_SIZE,
    JobBrief,
    Paged,
    Paging,
    RunBrief,
    Searched,
    View,
    job_briefs,
    page_of,
)
from orchestrator.service.views.scope import Scope, Scoped, jobs_in
from orchestrator.store import jobs, outcomes, results
from orchestrator.store.database import Connection
from orchestrator.store.work import outlines_of

NO_REASON = "(no reason given)"
MAX_RUNS = 200
MAX_CHECKS = 200


class TestsQuery(Scope, Searched):
    outcome: Outcome | Literal["failing"] | None = None
    """`failing` is failed, error, crashed and timeout."""
    reason: str | None = None
    """As the list of skip reasons spells it."""

    @property
    def outcomes(self) -> frozenset[Outcome]:
        return FAILING if self.outcome == "failing" else frozenset([self.outcome] if self.outcome else Outcome)


@dataclass(frozen=True)
class ListedTest:
    job: int
    id: str
    outcome: Outcome
    reason: str | None
    duration: float
    collector: bool
    known: str | None
    """Why it fails, where it is a known failure."""


@dataclass(frozen=True)
class TestsView(View):
    scope: Scoped
    jobs: list[JobBrief]
    tests: list[ListedTest]
    """By job, then by id."""
    paging: Paging


def tests_view(farm: Farm, query: TestsQuery) -> TestsView:
    start, end = (query.page - 1) * PAGE_SIZE, query.page * PAGE_SIZE
    listed: list[ListedTest] = []
    total = 0
    with farm.database.read() as connection:
        scoped, chosen = jobs_in(connection, query)
        known = KnownFailures(farm, connection)
        for job in chosen:
            count = sum(job.counts.get(outcome, 0) for outcome in query.outcomes)
            # A job's stored counts say whether it reaches this page, unless text has to be matched.
            if count and (query.q or query.reason or (total < end and start < total + count)):
                found = list(_matching(farm, connection, job, query))
                count = len(found)
                shown = found[max(start - total, 0) : max(end - total, 0)]
                whys = why_by_test(known.to_show(job) if any(it.outcome in FAILING for it in shown) else ())
                listed += (_listed(job, result, whys.get(result.id)) for result in shown)
            total += count
        paging = Paging(query.page, PAGE_SIZE, end < total, total)
        return TestsView(scoped, job_briefs(connection, chosen), listed, paging)


def _matching(farm: Farm, connection: Connection, job: Job, query: TestsQuery) -> Iterator[Result]:
    stored = outcomes.results_having(connection, job.id, query.outcomes)
    found = [it for it in with_live_results(farm, connection, job, stored) if it.outcome in query.outcomes]
    shapes = shapes_of(found) if query.reason else {}
    for result in found:
        if query.reason in (None, shapes.get(result.id) or NO_REASON) and query.finds(result.id, result.reason):
            yield result


def _listed(job: Job, result: Result, known: str | None) -> ListedTest:
    return ListedTest(job.id, result.id, result.outcome, result.reason, result.duration, result.collector, known)


class HistoryQuery(Paged):
    suite: str
    id: str
    """The test's node id."""
    branch: str | None = None
    """Default: all."""
    env: str | None = None
    runs: int = Field(DEFAULT_RUNS, ge=1, le=MAX_RUNS)
    """How far to look back."""
    job: int | None = Field(None, ge=1, lt=2**63)
    """Whose result to give in full. Default: the newest that has the test."""


@dataclass(frozen=True)
class PastResult:
    job: int
    run: int
    environment: str
    status: Status
    outcome: Outcome | None
    """Null where the test was absent, or its job is under way and hasn't got to it."""
    reason: str | None
    duration: float | None
    commit: str | None
    commit_url: str | None
    dirty: bool


@dataclass(frozen=True)
class ResultChange:
    """A result that differs from the one before it in its environment and on its branch, or is the oldest shown."""

    was: Outcome | None
    seen: PastResult


@dataclass(frozen=True)
class ListedCheck:
    file: str
    line: int
    text: str
    ran: bool
    why_not: str | None
    """The branch that went round it, where that is known."""


@dataclass(frozen=True)
class WorkDetail:
    checks: list[ListedCheck]
    """Those that ran, and those that a branch went round."""
    kernels: list[str]
    caught: list[Handled]
    """Left out wherever a traceback would be."""
    children: bool
    """It had child processes, so it may have done more."""


@dataclass(frozen=True)
class HistoryView(View):
    suite: str
    ids: list[str]
    """All that the test has had, the newest first."""
    runs: list[RunBrief]
    """The newest first."""
    environments: dict[str, str]
    """The short name of each."""
    results: list[PastResult]
    changes: list[ResultChange]
    paging: Paging
    """Of `changes`."""
    job: int | None
    job_run: int | None
    job_environment: str | None
    result: ResultEntry | None
    """That of `job`, as `farm show --tests --json` gives it."""
    traceback_withheld: bool
    work: WorkDetail | None
    """That of `result`. Null where it wasn't recorded."""


def history_view(farm: Farm, query: HistoryQuery, *, raw: bool) -> HistoryView:
    """A traceback can hold secrets, so it is given only with `raw`."""
    history = history_of(farm, query.suite, query.id, environment=query.env, branch=query.branch, limit=query.runs)
    with farm.database.read() as connection:
        sightings = [_as_of_now(farm, connection, it, history.ids) for it in history.sightings]
        chosen = next((it for it in sightings if it.result and query.job in (None, it.job.id)), None)
        job = chosen.job if chosen else jobs.get_job(connection, query.job) if query.job else None
        test = chosen.result.id if chosen and chosen.result else query.id
        result = next(iter(results.results_of(connection, job.id, test=test)), None) if job else None
        if job and job.status in ACTIVE and (not result or result.outcome is Outcome.NOT_RUN):
            result = chosen.result if chosen else None
        work = _work_detail(connection, job, result, raw=raw) if job and result else None
    changes, paging = page_of(_changes(sightings), query.page)
    return HistoryView(
        suite=history.suite,
        ids=history.ids,
        runs=list(dict.fromkeys(RunBrief.of(it.run) for it in sightings)),
        environments=dict(sorted(short_names([it.job.environment for it in sightings]).items())),
        results=list(map(_seen, sightings)),
        changes=changes,
        paging=paging,
        job=job.id if job else None,
        job_run=job.run_id if job else None,
        job_environment=job.environment.name if job else None,
        result=result_entry(result if raw else result._replace(traceback=None)) if result else None,
        traceback_withheld=bool(result and result.traceback and not raw),
        work=work,
    )


def _as_of_now(farm: Farm, connection: Connection, sighting: Appearance, ids: list[str]) -> Appearance:
    if sighting.job.status not in ACTIVE or (sighting.result and sighting.result.outcome is not Outcome.NOT_RUN):
        return sighting
    live = live_results(farm, connection, sighting.job)
    return replace(sighting, result=next((live[test] for test in ids if test in live), None))


def _work_detail(connection: Connection, job: Job, result: Result, *, raw: bool) -> WorkDetail | None:
    if not (work := result.work):
        return None
    checks = []
    if passage := Code(outlines_of(connection, job.id), None, [result]).passage(result):
        for token, site in passage.sites.items():
            ran = token in passage.ran
            detour = None if ran else passage.detour(site)
            if ran or (detour and result.outcome in PASSING):
                why_not = detour.branch.text if detour else None
                checks.append(ListedCheck(site.routine.file, site.check.line, site.check.text, ran, why_not))
        checks.sort(key=lambda check: (check.file != passage.test.file, check.file, check.line))
    caught = [Handled(it.type, it.message, it.file, it.line) for it in work.caught if raw]
    return WorkDetail(checks[:MAX_CHECKS], list(work.kernels), caught, work.children)


def _seen(sighting: Appearance) -> PastResult:
    job, result = sighting.job, sighting.result
    outcome, reason, duration = (result.outcome, result.reason, result.duration) if result else (None, None, None)
    return PastResult(
        job.id,
        job.run_id,
        job.environment.name,
        job.status,
        outcome,
        reason,
        duration,
        job.origin.commit,
        job.origin.commit_url,
        job.origin.dirty,
    )


def _changes(sightings: list[Appearance]) -> list[ResultChange]:
    last: dict[tuple[str, str], PastResult] = {}
    changes = []
    for sighting in reversed(sightings):
        seen, line = _seen(sighting), (sighting.job.environment.name, sighting.run.branch)
        if seen.outcome or (line in last and seen.status is Status.COMPLETE and not sighting.job.partial):
            before = last.get(line)
            if before is None or (before.outcome, before.reason) != (seen.outcome, seen.reason):
                changes.append(ResultChange(before.outcome if before else None, seen))
            last[line] = seen
    return changes[::-1]
