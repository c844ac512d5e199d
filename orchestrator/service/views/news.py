"""What last night changed on a branch: the problems that are new, fixed and still open, and the tests that are lost."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.audit.facts import differences
from orchestrator.audit.findings.causes import with_problems
from orchestrator.audit.findings.grouping import by_gravity, fold
from orchestrator.audit.rules import RuleName, headline, rule_of
from orchestrator.model.audits import AuditedJob, Closure, Way
from orchestrator.model.changes import Changes
from orchestrator.model.environment import short_names
from orchestrator.model.findings import Culprit, Difference, Finding, Handled, Problem, SharedCause, State
from orchestrator.model.records import Job
from orchestrator.service.farm import Farm
from orchestrator.service.findings.changes import with_changes
from orchestrator.service.findings.refresh import flat_facts_of
from orchestrator.service.views.documents.runs import RunReference, run_reference
from orchestrator.service.views.parts import JobBrief, Paging, Searched, View, job_briefs, page_of
from orchestrator.service.views.problems import Audits, findings_in, last_night, problems_of
from orchestrator.service.views.scope import BranchScope, Scope, Scoped, Timeline, timelines_in
from orchestrator.store import lineage, runs
from orchestrator.store.database import Connection

Fix = tuple[AuditedJob, Closure]


@dataclass(frozen=True)
class Symptom:
    """A problem's findings of one reason, in all environments."""

    headline: str
    reason: str
    rule: RuleName


@dataclass(frozen=True)
class Suspects:
    """What changed between the last run without a problem and the first with it; for a fixed one, the reverse."""

    culprits: tuple[Culprit, ...]
    commits: Changes | None
    differences: list[Difference]
    """Those that all of its environments share come first. The revision is in `commits`."""


@dataclass(frozen=True)
class Story:
    key: str
    cause: SharedCause
    symptoms: list[Symptom]
    suites: list[str]
    environments: list[str]
    """By their short names."""
    test_count: int
    lost: int
    """Those of its tests that did more in an earlier run."""
    about_job: bool
    first_run: RunReference | None
    grew: bool
    """It is new only in some tests or environments."""
    fixed_in: RunReference | None
    open_elsewhere: bool
    """It is fixed here, while some of its tests are still flagged for the same reason elsewhere."""
    suspects: Suspects | None
    """Null where there is no run to compare with."""
    handled: Handled | None
    fact: str | None
    """What refutes the reason."""
    owners: list[str]
    """Its assignees, or else those that CODEOWNERS names."""
    assigned: bool
    issues: list[str]


@dataclass(frozen=True)
class News:
    """Each list has the greatest loss first."""

    new: list[Story]
    fixed: list[Story]
    ongoing: list[Story]


class LostQuery(Scope, Searched):
    problem: str | None = None
    """A key. Each of that problem's tests is then listed once, however many environments lost it."""


@dataclass(frozen=True)
class LostTest:
    job: int
    id: str
    rule: RuleName
    reason: str
    problem: str
    """Its key."""
    baseline_run: RunReference


@dataclass(frozen=True)
class LostView(View):
    scope: Scoped
    jobs: list[JobBrief]
    tests: list[LostTest]
    """By suite and environment, and then the greatest loss first."""
    paging: Paging


def lost_tests(findings: Iterable[Finding]) -> dict[tuple[str, str], Finding]:
    """By suite and id, each with the first open finding of high severity that says that it once did more."""
    lost: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        for test in finding.tests if finding.alarming and finding.evidence.baseline_run else ():
            lost.setdefault((finding.suite, test), finding)
    return lost


def lost_view(farm: Farm, query: LostQuery) -> LostView:
    scoped, placed = findings_in(farm, query)
    job_of = {(finding.key, finding.suite): job for job, finding in placed}
    by_series: dict[tuple[str, str], list[Finding]] = {}
    for finding in (it for each in problems_of(placed) if query.problem in (None, each.key) for it in each.findings):
        by_series.setdefault((finding.suite, "" if query.problem else finding.environment), []).append(finding)
    listed = [
        LostTest(job_of[it.key, suite].id, test, it.rule, it.reason, it.problem, run_reference(baseline))
        for _, findings in sorted(by_series.items())
        for (suite, test), it in lost_tests(findings).items()
        if (baseline := it.evidence.baseline_run) and query.finds(test, it.reason)
    ]
    with farm.database.read() as connection:
        briefs = job_briefs(connection, list({job.id: job for job, _ in placed}.values()))
    return LostView(scoped, briefs, *page_of(listed, query.page))


def news_of(
    farm: Farm, audits: Audits, timelines: Sequence[Timeline], heads: Sequence[Job], problems: Sequence[Problem]
) -> News:
    """`problems` are the open ones of those timelines, and `heads` has a job of each."""
    short = short_names([job.environment for job in heads])
    high = [problem for problem in problems if problem.lead.alarming]
    # A reason alone won't do, since unrelated losses share such reasons as "not collected".
    still_open = {each for problem in high for finding in problem.grave for each in _flags(finding)}
    fixes = _fixes(audits, timelines)
    with farm.database.read() as connection:
        mended = _as_mended(connection, fixes.values())
    fixed = [
        replace(
            _story(problem, short, Problem(tuple(mended[it.key] for it in problem.findings))),
            fixed_in=run_reference(max(fixes[it.key][1].run for it in problem.findings)),
            open_elsewhere=any(still_open & _flags(it) for it in problem.findings),
        )
        for problem in _folded(fixes)
    ]
    stories = {state: [_story(it, short, it) for it in high if it.state is state] for state in State}
    return News(stories[State.NEW], fixed, stories[State.ONGOING])


def fixes_named(farm: Farm, key: str, scope: BranchScope) -> list[Closure]:
    """Those behind one of the fixed stories. While it was open, lesser findings may have given it another key."""
    with farm.database.read() as connection:
        _, timelines = timelines_in(connection, scope)
    fixes = _fixes(Audits(farm), timelines)
    stories, (topic, is_folded, _) = _folded(fixes), key.partition(".")
    named = [story for story in stories if story.key == key]
    named = named or [story for story in stories if is_folded and any(it.topic == topic for it in story.findings)]
    return [replace(fixes[it.key][1], finding=it) for story in named for it in story.findings]


def _flags(finding: Finding) -> set[tuple[str, str]]:
    return {(finding.topic, test) for test in ([""] if finding.about_job else finding.tests)}


def _fixes(audits: Audits, timelines: Sequence[Timeline]) -> dict[str, Fix]:
    """By key, last night's that no later job has undone."""
    since, fixes = last_night(timelines), dict[str, Fix]()
    for point in (it for timeline in timelines for it in reversed(timeline.current) if it.started_at > since):
        audited, findings = audits.of(point.run, point.job)
        for finding in findings:
            fixes.pop(finding.key, None)
        closures = (it for it in audits.closed_by(point) if it.way is Way.FIXED and it.finding.alarming)
        fixes |= {closure.finding.key: (audited, closure) for closure in closures}
    return fixes


def _folded(fixes: Mapping[str, Fix]) -> list[Problem]:
    return fold(with_problems(by_gravity(closure.finding for _, closure in fixes.values())))


def _as_mended(connection: Connection, fixes: Iterable[Fix]) -> dict[str, Finding]:
    """By key, each finding with what changed when it was fixed in place of what broke it."""
    by_job: dict[int, tuple[AuditedJob, list[Finding]]] = {}
    for audited, closure in fixes:
        by_job.setdefault(audited.job.id, (audited, []))[1].append(closure.finding)
    mended: dict[str, Finding] = {}
    for audited, findings in by_job.values():
        job, then = audited.job, audited.compared_with
        series_id = lineage.series_in_run(connection, job.series_id, then.id) if then else None
        before = lineage.job_in_run(connection, series_id, then.id) if then and series_id else None
        changed = differences(flat_facts_of(connection, before), flat_facts_of(connection, job)) if before else ()
        baseline = then if before else None
        findings = [
            replace(it, evidence=replace(it.evidence, differences=changed, culprits=(), baseline_run=baseline))
            for it in findings
        ]
        run = runs.get_run(connection, job.run_id)
        mended |= {it.key: it for it in with_changes(connection, run, [job], findings)}
    return mended


def _story(problem: Problem, short: Mapping[str, str], latest: Problem) -> Story:
    """`latest` has the same findings, with the last change that concerned them."""
    grave = problem.grave
    first_run = min(filter(None, (it.evidence.first_run for it in grave)), default=None)
    return Story(
        key=problem.key,
        cause=problem.cause,
        symptoms=_symptoms(grave),
        suites=problem.suites,
        environments=[short.get(name, name) for name in problem.environments],
        test_count=problem.test_count,
        lost=len(lost_tests(grave)),
        about_job=problem.lead.about_job,
        first_run=run_reference(first_run) if first_run else None,
        grew=problem.state is State.NEW and any(it.state is State.ONGOING or it.evidence.joined for it in grave),
        fixed_in=None,
        open_elsewhere=False,
        suspects=_suspects(latest),
        handled=next(iter(problem.handled), None),
        fact=next(filter(None, (rule_of(it).refutation(it) for it in problem.findings)), None),
        owners=latest.assignees or latest.owners,
        assigned=bool(latest.assignees),
        issues=latest.issues,
    )


def _symptoms(findings: Sequence[Finding]) -> list[Symptom]:
    """Of each reason, the gravest rule speaks."""
    leads: dict[str, Finding] = {}
    for finding in findings:
        lead = leads.setdefault(finding.topic, finding)
        if lead is not finding and lead.rule == finding.rule:
            leads[finding.topic] = replace(lead, tests=tuple(dict.fromkeys([*lead.tests, *finding.tests])))
    largest_first = sorted(leads.values(), key=lambda it: -len(it.tests))
    return [Symptom(headline(it), it.reason, it.rule) for it in largest_first]


def _suspects(problem: Problem) -> Suspects | None:
    compared = [it.evidence.differences for it in problem.grave if it.evidence.baseline_run]
    if not compared:
        return None
    # How a library was found follows from the other facts.
    every = (it for found in compared for it in found if it.fact != "revision" and not it.fact.endswith(".found_via"))
    ranked = sorted(dict.fromkeys(every), key=lambda it: not all(it in found for found in compared))
    return Suspects(problem.bisected.culprits, problem.changes, ranked)
