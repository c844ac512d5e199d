"""The findings that are open in a scope, folded into problems."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache

from orchestrator.audit.findings.causes import with_problems
from orchestrator.audit.findings.grouping import by_gravity
from orchestrator.audit.rules import RuleName, rule_of, summarised
from orchestrator.environments.cache import digest
from orchestrator.model.audits import AuditedJob, Closure
from orchestrator.model.environment import short_names
from orchestrator.model.findings import Finding, Handled, Problem, Severity, SharedCause, State
from orchestrator.model.job import ACTIVE
from orchestrator.service.farm import Farm
from orchestrator.service.findings.activity import Placed
from orchestrator.service.findings.audits import audit_at_hand, fold, headline
from orchestrator.service.runs.reruns import any_rerunnable
from orchestrator.service.views.documents.runs import RunReference, run_reference
from orchestrator.service.views.parts import Paging, Searched, View, page_of
from orchestrator.service.views.scope import Scope, Scoped, Timeline, jobs_in, timelines_in
from orchestrator.store import results, runs
from orchestrator.store.lineage import Point

PROBLEMS_ON_A_PAGE = 50
NIGHT = timedelta(hours=20)
"""Under a day, so that the night before stays out even if it began late."""


class FindingsQuery(Scope, Searched):
    severity: Severity | None = None
    rule: RuleName | None = None
    state: State | None = None
    waived: bool | None = None


@dataclass(frozen=True)
class ProblemBrief:
    key: str
    severity: Severity
    state: State
    waived: bool
    known: str | None
    """Why its tests fail, where they are known failures."""
    suite: str
    headline: str
    reason: str
    rules: list[RuleName]
    environments: list[str]
    """By their short names."""
    test_count: int
    first_run: RunReference | None
    handled: Handled | None
    """The first of the exceptions that were caught on the way to the skip."""
    fact: str | None
    """What refutes the reason."""
    cause: SharedCause
    suites: list[str]
    stamp: str
    """It changes with its findings and their tests. An action takes it, to settle only what its reader saw."""


@dataclass(frozen=True)
class FindingsView(View):
    scope: Scoped
    problems: list[ProblemBrief]
    paging: Paging
    rerun: bool
    """Whether the farm can run the tests of any problem on this page again. It runs none of an import or a push."""


class Audits:
    """Reads each run's audit once, however many of its jobs a view asks about."""

    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._of_run = cache(self._read)

    def of(self, run_id: int, job_id: int) -> tuple[AuditedJob, list[Finding]]:
        audited, findings, _ = self._of_run(run_id)[job_id]
        return audited, findings

    def closed_by(self, point: Point) -> list[Closure]:
        return self._of_run(point.run)[point.job][2]

    def open_on(self, timelines: Sequence[Timeline]) -> list[list[Placed]]:
        """What is open in each timeline. Only what came last night is new."""
        since = last_night(timelines)
        return [self._open_in(timeline, since) for timeline in timelines]

    def _open_in(self, timeline: Timeline, since: datetime) -> list[Placed]:
        """A narrowed or incomplete job speaks only for the tests that it ran."""
        found: dict[tuple[str, int | None, str | None], Placed] = {}
        for point in reversed(timeline.current):
            if found:
                with self._farm.database.read() as connection:
                    ran = set(results.settled_ids(connection, point.job))
                closed = {closure.finding.key for closure in self.closed_by(point)}
                found = {
                    name: (job, it if rule_of(it).across_environments else _without(it, ran))
                    for name, (job, it) in found.items()
                    if not it.about_job and it.key not in closed
                }
            audited, findings = self.of(point.run, point.job)
            follows_full = not point.is_full and timeline.current[-1].is_full
            for finding in (it for it in findings if not (follows_full and rule_of(it).across_environments)):
                name = finding.key, finding.waiver, finding.known
                dated = finding if point.started_at > since else replace(finding, state=State.ONGOING)
                found[name] = _renewed(found.get(name), (audited.job, dated))
            found = {name: (job, it) for name, (job, it) in found.items() if it.tests or it.about_job}
        placed = list(found.values())
        if len(timeline.current) == 1:
            return placed
        return [(job, it if it.about_job else summarised(it)) for job, it in placed]

    def _read(self, run_id: int) -> dict[int, tuple[AuditedJob, list[Finding], list[Closure]]]:
        with self._farm.database.read() as connection:
            run = runs.get_run(connection, run_id)
        audit = audit_at_hand(self._farm, run)
        read: dict[tuple[str, str], tuple[AuditedJob, list[Finding], list[Closure]]] = {
            (it.job.suite, it.job.environment.name): (it, [], []) for it in audit.jobs
        }
        for finding in audit.findings:
            read[finding.suite, finding.environment][1].append(finding)
        for closure in audit.closed:
            if its := read.get((closure.finding.suite, closure.finding.environment)):
                its[2].append(closure)
        return {it.job.id: (it, *read[it.job.suite, it.job.environment.name][1:]) for it in audit.jobs}


def last_night(timelines: Iterable[Timeline]) -> datetime:
    """Jobs that began after this bring news. It goes by the newest job, so that a pause makes nothing old."""
    starts = (timeline.ended[0].started_at for timeline in timelines if timeline.ended)
    return max(starts, default=datetime.now(UTC)) - NIGHT


def _without(finding: Finding, tests: Container[str]) -> Finding:
    return replace(finding, tests=tuple(test for test in finding.tests if test not in tests))


def _renewed(earlier: Placed | None, later: Placed) -> Placed:
    """A finding stays with the job that showed the most of it, since that is the job to settle or search."""
    if earlier is None:
        return later
    (_, rest), (_, again) = earlier, later
    job, finding = earlier if rest.tests else later
    state = State.NEW if State.NEW in (rest.state, again.state) else State.ONGOING
    return job, replace(finding, tests=tuple(sorted({*rest.tests, *again.tests})), state=state)


def findings_in(farm: Farm, scope: Scope) -> tuple[Scoped, list[Placed]]:
    """Without those that only say that a job is still running."""
    audits = Audits(farm)
    if scope.run is None:
        with farm.database.read() as connection:
            scoped, timelines = timelines_in(connection, scope)
        return scoped, [placed for found in audits.open_on(timelines) for placed in found]
    with farm.database.read() as connection:
        scoped, chosen = jobs_in(connection, scope)
    ended = (job for job in chosen if job.status not in ACTIVE)
    return scoped, [(job, finding) for job in ended for finding in audits.of(job.run_id, job.id)[1]]


def findings_view(farm: Farm, query: FindingsQuery) -> FindingsView:
    scoped, placed = findings_in(farm, query)
    chosen = [
        problem
        for problem in problems_of(placed)
        if any(_is_named(finding, query) for finding in problem.findings)
        and query.severity in (None, problem.lead.severity)
        and query.state in (None, problem.state)
        and query.waived in (None, problem.lead.waived)
    ]
    shown, paging = page_of(chosen, query.page, PROBLEMS_ON_A_PAGE)
    with farm.database.read() as connection:
        rerun = any_rerunnable(connection, with_jobs(shown, placed))
    return FindingsView(scoped, briefs_of(shown, placed), paging, rerun)


def problem_briefs(placed: Sequence[Placed]) -> list[ProblemBrief]:
    return briefs_of(problems_of(placed), placed)


def problems_of(placed: Sequence[Placed]) -> list[Problem]:
    """Folded anew, since a scope may hold part of a run, or jobs of several."""
    return fold(with_problems(by_gravity(finding for _, finding in placed)))


def named_by(problems: Sequence[Problem], key: str) -> list[Problem]:
    """A folded problem's key changes with its findings, so an old one leads to the problem of its first topic."""
    topic, is_folded, _ = key.partition(".")
    if found := fold(it for problem in problems for it in problem.findings if key in it.names):
        return found
    return [problem for problem in problems if is_folded and any(it.topic == topic for it in problem.findings)]


def with_jobs(problems: Sequence[Problem], every: Sequence[Placed]) -> list[Placed]:
    job_of = {(finding.key, finding.suite): job for job, finding in every}
    return [(job_of[it.key, it.suite], it) for problem in problems for it in problem.findings]


def briefs_of(problems: Iterable[Problem], placed: Sequence[Placed]) -> list[ProblemBrief]:
    short = short_names(list({job.id: job.environment for job, _ in placed}.values()))
    return [
        ProblemBrief(
            key=problem.key,
            severity=problem.lead.severity,
            state=problem.state,
            waived=problem.lead.waived,
            known=problem.lead.known,
            suite=problem.lead.suite,
            headline=problem.summary if problem.is_mixed else headline(problem.lead),
            reason=problem.lead.reason,
            rules=problem.rules,
            environments=[short.get(name, name) for name in problem.environments],
            test_count=problem.test_count,
            cause=problem.cause,
            suites=problem.suites,
            stamp=stamp_of([problem]),
            first_run=_first_run(problem.grave),
            handled=next(iter(problem.handled), None),
            fact=next(filter(None, (rule_of(it).refutation(it) for it in problem.findings)), None),
        )
        for problem in problems
    ]


def stamp_of(problems: Iterable[Problem]) -> str:
    return digest(sorted((it.key, it.waived, sorted(it.tests)) for each in problems for it in each.findings))[:10]


def _first_run(findings: Iterable[Finding]) -> RunReference | None:
    first = min(filter(None, (finding.evidence.first_run for finding in findings)), default=None)
    return run_reference(first) if first else None


def _is_named(finding: Finding, query: FindingsQuery) -> bool:
    return query.rule in (None, finding.rule) and query.finds(*finding.names, finding.summary, *finding.tests)
