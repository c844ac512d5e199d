"""One problem or finding in full: its tests, its evidence, its source lines, and what to type next."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from operator import itemgetter
from pathlib import Path

from orchestrator.audit.findings.commands import reproduce_command
from orchestrator.audit.findings.grouping import by_gravity
from orchestrator.audit.findings.waiver_file import Waiver
from orchestrator.audit.rules import RuleName, rule_of
from orchestrator.model.activity import Activity
from orchestrator.model.audits import Closure
from orchestrator.model.errors import NotFound
from orchestrator.model.findings import Finding, Handled, Problem, Severity
from orchestrator.model.records import MAIN, Job
from orchestrator.model.results import Outcome
from orchestrator.service.farm import Farm
from orchestrator.service.findings.activity import Placed, activity_of
from orchestrator.service.findings.audits import headline, read_waivers
from orchestrator.service.findings.refresh import Subjects
from orchestrator.service.findings.settlements import WHY_ACCEPTED, WHY_WAIVED, find_findings
from orchestrator.service.investigations.bisect import is_being_bisected, is_searchable, lead_for_search
from orchestrator.service.runs.reruns import rerunnable
from orchestrator.service.views.documents.audits import ClosureEntry, FindingKeys, closure_entry, finding_keys
from orchestrator.service.views.news import fixes_named
from orchestrator.service.views.parts import JobBrief, Paging, Searched, View, job_briefs, page_of
from orchestrator.service.views.problems import (
    ProblemBrief,
    briefs_of,
    findings_in,
    named_by,
    problems_of,
    stamp_of,
    with_jobs,
)
from orchestrator.service.views.scope import Scope, Scoped
from orchestrator.store import audits, jobs, lineage, results, runs
from orchestrator.store.database import Connection
from pytest_cuda_farm.nodeids import collectors_over

LINES_BEFORE = 6
LINES_AFTER = 3
MAX_LINE_LENGTH = 400
MAX_LINE_DIGITS = 7
TESTS_ON_A_PAGE = 50
EXCERPTS_SHOWN = 3
TRACEBACKS_SHOWN = 3
_KEY = re.compile(r"[0-9a-f]{7}(?:[-.][0-9a-f]{5})?")


@dataclass(frozen=True)
class SourceLines:
    file: str
    line: int
    first_line: int
    lines: list[str]


def excerpt_at(location: str, root: Path, cache: Path) -> SourceLines | None:
    """Tests and pushed runs say where things are, so nothing outside a source in the farm's cache is ever read."""
    file, _, number = location.rpartition(":")
    if not number.isdecimal() or len(number) > MAX_LINE_DIGITS:
        return None
    line = int(number)
    first = max(line - LINES_BEFORE, 1)
    try:
        path = (root / file).resolve()
        if path.suffix != ".py" or not all(path.is_relative_to(folder.resolve()) for folder in (root, cache)):
            return None
        with path.open(encoding="utf-8-sig", errors="replace") as source:
            lines = [text.rstrip()[:MAX_LINE_LENGTH] for text in islice(source, first - 1, line + LINES_AFTER)]
    except (OSError, ValueError):
        return None
    return SourceLines(file, line, first, lines) if first + len(lines) > line else None


class FindingQuery(Scope, Searched):
    severity: Severity | None = None
    """List only the tests of its findings of this severity."""
    fixed: bool = False
    """Show what last night fixed of it, even if it is still open elsewhere."""


@dataclass(frozen=True)
class WaiverBrief:
    why: str
    expires: date
    owner: str | None


@dataclass(frozen=True)
class FindingPart:
    """One rule's finding in one job."""

    job: JobBrief
    headline: str
    test_count: int
    finding: FindingKeys
    """As `farm audit --json` gives it, without its tests."""
    waiver: WaiverBrief | None


@dataclass(frozen=True)
class FlaggedTest:
    id: str
    suite: str
    job: int | None
    """That of its gravest finding. Null where that is closed."""
    rules: list[RuleName]
    environments: list[str]
    moved_from: str | None


@dataclass(frozen=True)
class Commands:
    """Each is null where it doesn't apply."""

    reproduce: str | None = None
    rerun: str | None = None
    """With the baseline's versions of the packages that changed."""
    explain: str | None = None
    accept: str | None = None
    waive: str | None = None
    resume: str | None = None
    bisect: str | None = None


@dataclass(frozen=True)
class Offers:
    """Which actions make sense for it, whatever the reader's roles."""

    stamp: str
    """Of all that the page shows."""
    accept: bool
    waive: bool
    rerun: bool
    bisect: bool
    uploaded: bool
    """Its jobs were imported or pushed, so the farm won't run them."""
    bisecting: bool
    reruns: list[int]
    """The runs that are running its tests again now."""


@dataclass(frozen=True)
class ClosedPart:
    test_count: int
    finding: FindingKeys
    """As it last stood."""
    closure: ClosureEntry


@dataclass(frozen=True)
class Traceback:
    suite: str
    test: str
    """Or the collector that hid the finding's tests."""
    job: int
    text: str | None
    """Null for a reader who may not read logs."""


@dataclass(frozen=True)
class FindingView(View):
    scope: Scoped
    key: str
    problem: ProblemBrief
    parts: list[FindingPart]
    """The gravest first."""
    handled: list[Handled]
    excerpts: list[SourceLines]
    commands: Commands
    tests: list[FlaggedTest]
    paging: Paging
    closed: list[ClosedPart] = field(default_factory=list)
    """In place of `parts`, where the key is no longer open."""
    tracebacks: list[Traceback] = field(default_factory=list)
    """That of the first test for each of the first few reasons."""
    activity: list[Activity] = field(default_factory=list)
    """The latest, newest first."""
    offers: Offers | None = None
    """Null where it is closed."""


def is_key(text: str) -> bool:
    return bool(_KEY.fullmatch(text))


def locate_finding(farm: Farm, key: str, branch: str | None = None) -> FindingQuery:
    """Where a bare key has its latest news: on that branch or the newest run's, on main, or in a recent run."""
    with farm.database.read() as connection:
        first = [branch] if branch else lineage.recent_branches(connection)[:1]
    news = []
    for query in (FindingQuery(branch=name) for name in dict.fromkeys([*first, MAIN])):
        with suppress(NotFound):
            view = finding_view(farm, key, query)
            run_ids = [*(it.job.run.id for it in view.parts), *(it.closure["run"]["id"] for it in view.closed)]
            news.append((max(run_ids), query))
    if news:
        return news[0][1] if branch else max(news, key=itemgetter(0))[1]
    return FindingQuery(run=str(find_findings(farm, [key])[0].id))


def problems_named(farm: Farm, key: str, query: FindingQuery) -> list[Problem]:
    """Those of `finding_view`, whose parts are their findings in order."""
    return named_by(problems_of(findings_in(farm, query)[1]), key)


def finding_view(
    farm: Farm, key: str, query: FindingQuery, page_size: int = TESTS_ON_A_PAGE, *, raw: bool = False
) -> FindingView:
    """`key` is that of a finding, of a problem, or of a topic: the part before the dash.

    A traceback can hold secrets, so it is given only with `raw`.
    """
    scoped, every = findings_in(farm, query)
    if query.fixed and (fixes := fixes_named(farm, key, query)):
        return _closed_view(farm, key, query, scoped, fixes, page_size)
    problems = named_by(problems_of(every), key)
    if not problems:
        # Closures are stored by topic, so only last night's fixes know all of a folded problem.
        fixes = fixes_named(farm, key, query) if "." in key else []
        return _closed_view(farm, key, query, scoped, fixes or _last_closures(farm, key, scoped), page_size)
    placed = with_jobs(problems, every)
    lead_job, lead = placed[0]
    with farm.database.read() as connection:
        briefs = job_briefs(connection, [job for job, _ in placed])
        excerpts = _excerpts(farm, connection, lead_job, [finding for job, finding in placed if job == lead_job])
        keys = _keys_to_settle(key, query, placed, every)
        commands = _commands(Subjects(farm, connection), farm.config.written_in, keys, lead_job, lead)
        tracebacks = _tracebacks(connection, placed, raw=raw)
        activity = activity_of(connection, "key", {finding.key for _, finding in placed})
        offers = _offers(farm, connection, problems, placed, activity)
    waivers = read_waivers(farm) if any(finding.waiver for _, finding in placed) else {}
    parts = [_part(waivers, brief, finding) for brief, (_, finding) in zip(briefs, placed, strict=True)]
    listed = [test for test in _tests(placed, briefs, query.severity) if query.finds(test.id)]
    tests, brief = page_of(listed, query.page, page_size), briefs_of(problems, placed)[0]
    handled = problems[0].handled
    return FindingView(scoped, key, brief, parts, handled, excerpts, commands, *tests, [], tracebacks, activity, offers)


def _offers(
    farm: Farm, connection: Connection, problems: Sequence[Problem], placed: Sequence[Placed], done: Sequence[Activity]
) -> Offers:
    own = [finding for _, finding in rerunnable(connection, placed)]
    lead = lead_for_search(own)
    unsolved = lead if lead and not lead.evidence.culprits else None
    bisecting = bool(unsolved and unsolved.evidence.bisection and is_being_bisected(farm, unsolved))
    of_tests = not any(finding.about_job for _, finding in placed)
    under_way = {run.id for run in runs.owned_runs(connection)}
    return Offers(
        stamp=stamp_of(problems),
        accept=of_tests,
        waive=of_tests and any(not (finding.waived or finding.known) for _, finding in placed),
        rerun=bool(own),
        bisect=bool(unsolved) and not bisecting,
        uploaded=of_tests and not own,
        bisecting=bisecting,
        reruns=[it.run for it in done if it.run and it.run in under_way],
    )


def _keys_to_settle(key: str, query: FindingQuery, placed: Sequence[Placed], every: Sequence[Placed]) -> str:
    """Within the lead's run, they name what the page shows and no more."""
    run_id = placed[0][0].run_id
    shown = [finding for job, finding in placed if job.run_id == run_id]
    in_run = {finding.key for job, finding in every if job.run_id == run_id and key in finding.names}
    is_exact = not (query.env or (query.suite and "." in key)) and in_run == {finding.key for finding in shown}
    is_exact = is_exact and all(key in finding.names for finding in shown)
    return key if is_exact else " ".join(dict.fromkeys(finding.key for finding in shown))


def _last_closures(farm: Farm, key: str, scoped: Scoped) -> list[Closure]:
    with farm.database.read() as connection:
        closures = audits.last_closures(connection, key.partition(".")[0], scoped.branch)
    if not closures:
        where = f"in run {scoped.run.id}" if scoped.run else f"on {scoped.branch}"
        raise NotFound(f"no open finding {key!r:.80} {where}, and none that has closed; it may belong to another run")
    return closures


def _closed_view(
    farm: Farm, key: str, query: FindingQuery, scoped: Scoped, closures: Sequence[Closure], page_size: int
) -> FindingView:
    problem = Problem(tuple(by_gravity(it.finding for it in closures)))
    named: dict[tuple[str, str], list[Finding]] = {}
    for finding in problem.grave:
        for test in finding.tests:
            named.setdefault((finding.suite, test), []).append(finding)
    flagged = ((suite, test, Problem(tuple(its))) for (suite, test), its in sorted(named.items()))
    listed = [FlaggedTest(test, suite, None, its.rules, its.environments, None) for suite, test, its in flagged]
    tests = page_of([test for test in listed if query.finds(test.id)], query.page, page_size)
    parts = [ClosedPart(len(it.finding.tests), finding_keys(it.finding), closure_entry(it)) for it in closures]
    with farm.database.read() as connection:
        activity = activity_of(connection, "key", {it.finding.key for it in closures})
    brief = briefs_of([problem], [])[0]
    return FindingView(scoped, key, brief, [], problem.handled, [], Commands(), *tests, parts, activity=activity)


def _part(waivers: Mapping[int, Waiver], job: JobBrief, finding: Finding) -> FindingPart:
    it = waivers.get(finding.waiver) if finding.waiver else None
    waiver = WaiverBrief(it.why, it.expires, it.owner) if it else None
    return FindingPart(job, headline(finding), len(finding.tests), finding_keys(finding), waiver)


def _tests(placed: Sequence[Placed], briefs: Sequence[JobBrief], severity: Severity | None) -> list[FlaggedTest]:
    """Those of the gravest finding first."""
    found: dict[tuple[str, str], tuple[int, dict[str, None], dict[str, None]]] = {}
    for (_, finding), job in zip(placed, briefs, strict=True):
        for test in finding.tests if severity in (None, finding.severity) else ():
            _, rules, environments = found.setdefault((finding.suite, test), (job.id, {}, {}))
            rules[finding.rule] = environments[job.short_environment] = None
    moves = {new: old for _, finding in placed for new, old in rule_of(finding).former_ids(finding).items()}
    return [
        FlaggedTest(test, suite, job_id, list(rules), list(names), moves.get(test))
        for (suite, test), (job_id, rules, names) in found.items()
    ]


def _tracebacks(connection: Connection, placed: Sequence[Placed], *, raw: bool) -> list[Traceback]:
    found: dict[str, Traceback] = {}
    for job, finding in placed:
        if finding.about_job or finding.topic in found or len(found) == TRACEBACKS_SHOWN:
            continue
        holders = finding.tests[0], *collectors_over(finding.tests[0])
        result = next((it for test in holders for it in results.results_of(connection, job.id, test=test)), None)
        if result and result.traceback:
            found[finding.topic] = Traceback(job.suite, result.id, job.id, result.traceback if raw else None)
    return list(dict.fromkeys(found.values()))


def _excerpts(farm: Farm, connection: Connection, job: Job, findings: Sequence[Finding]) -> list[SourceLines]:
    spec, lock = jobs.spec_of(connection, job.id), jobs.lock_of(connection, job.id)
    if not (spec and lock and lock.source):
        return []
    root = lock.source.folder / (spec.suite.source.subdir if spec.suite.source else ".")
    locations = [
        *(finding.evidence.location for finding in findings),
        *(
            f"{it['file']}:{it['line']}"
            for finding in findings
            for it in finding.evidence.details.get("checks", ())[:1]
        ),
        *(f"{handled.file}:{handled.line}" for finding in findings for handled in finding.evidence.handled),
    ]
    excerpts: list[SourceLines] = []
    for location in dict.fromkeys(filter(None, locations)):
        found = excerpt_at(location, root, farm.config.home.cache)
        if found and not any(
            it.file == found.file and 0 <= found.line - it.first_line < len(it.lines) for it in excerpts
        ):
            excerpts.append(found)
    return excerpts[:EXCERPTS_SHOWN]


def _commands(subjects: Subjects, config: str | None, keys: str, job: Job, lead: Finding) -> Commands:
    spec = jobs.spec_of(subjects.connection, job.id)
    farm, in_run = shlex.join(["farm", *(["--config", config] if config else [])]), f"--run {job.run_id}"
    if lead.about_job:
        return Commands(resume=f"{farm} resume {job.run_id}" if spec else None)
    subject = subjects.load(job)
    first = subject.result_for(lead.tests[0])
    skipped = shlex.join([lead.tests[0], "--suite", job.suite, "--env", job.environment.name])
    is_unsolved = spec and is_searchable(lead) and not lead.evidence.culprits
    explainable = spec and first and first.outcome is Outcome.SKIPPED
    return Commands(
        reproduce=reproduce_command(subject, lead.tests[:1]),
        rerun=lead.evidence.rerun,
        bisect=f"{farm} bisect {lead.key} {in_run}" if is_unsolved else None,
        explain=f"{farm} explain {skipped} {in_run}" if explainable else None,
        accept=f"{farm} accept {keys} {in_run} --why '{WHY_ACCEPTED}'",
        waive=None if lead.waived or lead.known else f"{farm} waive {keys} {in_run} --expires 30d --why '{WHY_WAIVED}'",
    )
