"""The state of a branch: what is new, fixed and still open, and the matrix of suites and environments."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import pairwise
from statistics import median

from orchestrator.model.audits import AuditedJob
from orchestrator.model.environment import Environment, short_names
from orchestrator.model.expectations import KnownFailureUse
from orchestrator.model.findings import Finding, Severity, State
from orchestrator.model.job import ACTIVE, Status
from orchestrator.model.records import Job
from orchestrator.model.results import EXECUTED, Outcome
from orchestrator.service.farm import Farm
from orchestrator.service.findings.activity import Placed
from orchestrator.service.sweeps.firings import sweep_states
from orchestrator.service.views.documents.execution import SweepEntry, sweep_entry
from orchestrator.service.views.news import News, lost_tests, news_of
from orchestrator.service.views.parts import View
from orchestrator.service.views.problems import Audits, ProblemBrief, briefs_of, problems_of
from orchestrator.service.views.scope import BranchScope, Scoped, Timeline, timelines_in
from orchestrator.store import jobs, lineage, runs
from orchestrator.store.lineage import Point

PROBLEMS_SHOWN = 5
STALE_AT_THE_EARLIEST = timedelta(hours=36)
STALE_AT_THE_LATEST = timedelta(days=14)
STALE_AFTER_GAPS = 1.5


class CellState(StrEnum):
    """From the worst to the best. Only the last may look green."""

    INCOMPLETE = "incomplete"
    FINDINGS = "findings"
    FAILING = "failing"
    STALE = "stale"
    ALL_SKIPPED = "all-skipped"
    PARTIAL = "partial"
    RUNNING = "running"
    NO_HISTORY = "no-history"
    CLEAN = "clean"


@dataclass(frozen=True)
class CellBaseline:
    """The last run before the newest open regression, or else the full job before this one."""

    run: int
    label: str | None
    counts: dict[Outcome, int]


@dataclass(frozen=True)
class Cell:
    suite: str
    environment: str
    row: str
    device: str | None
    state: CellState
    stale: bool
    detail: str
    high: int
    """Its open problems of high severity."""
    known_failures: tuple[KnownFailureUse, ...]
    latest: Point
    """The last job that ended, or else the first that is under way."""
    under_way: Point | None
    baseline: CellBaseline | None
    trend: list[Point]
    """Oldest first."""
    counted: Point
    """The job whose counts stand for the cell: `latest`, or after narrowed jobs the full one before them."""
    lost: int
    """The tests that its open problems of high severity have cost, as /api/lost lists them."""


@dataclass(frozen=True)
class OverviewView(View):
    scope: Scoped
    state: CellState | None
    """The worst of the cells', and at best `stale` while a sweep is overdue. Null where nothing ever ran."""
    suites: list[str]
    rows: list[str]
    cells: list[Cell]
    """A suite that has no cell in a row never ran there."""
    problems: list[ProblemBrief]
    """The first of the open ones of high severity."""
    problem_counts: dict[Severity, int]
    """Of those that are open."""
    new: int
    """How many of the open ones of high severity are new."""
    waived: int
    sweeps: list[SweepEntry]
    """As `farm sweep --json` lists them."""
    news: News
    """The problems of high severity that are new, fixed and still open."""


def overview_view(farm: Farm, scope: BranchScope) -> OverviewView:
    now = datetime.now(UTC)
    with farm.database.read() as connection:
        scoped, timelines = timelines_in(connection, scope)
        heads = [jobs.get_job(connection, (timeline.ended or timeline.points)[0].job) for timeline in timelines]
    audits = Audits(farm)
    placed = audits.open_on(timelines)
    cells = [
        _cell(farm, timeline, audits.of(head.run_id, head.id)[0], found, row, now)
        for timeline, head, found, row in zip(timelines, heads, placed, row_names(heads), strict=True)
    ]
    every = [one for found in placed for one in found]
    folded = problems_of(every)
    problems = briefs_of(folded, every)
    unwaived = [problem for problem in problems if not problem.waived]
    high = [problem for problem in unwaived if problem.severity is Severity.HIGH]
    severities = Counter(problem.severity for problem in unwaived)
    sweeps = list(map(sweep_entry, sweep_states(farm, now)))
    states = {cell.state for cell in cells} | {CellState.STALE for sweep in sweeps if cells and sweep["overdue"]}
    return OverviewView(
        scope=scoped,
        state=next((state for state in CellState if state in states), None),
        suites=sorted({cell.suite for cell in cells}),
        rows=sorted({cell.row for cell in cells}),
        cells=cells,
        problems=high[:PROBLEMS_SHOWN],
        problem_counts={severity: severities[severity] for severity in Severity},
        new=sum(problem.state is State.NEW for problem in high),
        waived=len(problems) - len(unwaived),
        sweeps=sweeps,
        news=news_of(farm, audits, timelines, heads, folded),
    )


def row_names(heads: Sequence[Job]) -> list[str]:
    """A suite that needs no GPU shares a row with those that do, where that leaves each cell one job."""
    environments = [job.environment for job in heads]
    deviceless: list[Environment] = [it.model_copy(update={"device": None, "driver": None}) for it in environments]
    for short in (short_names(deviceless), short_names(environments)):
        if len({(job.suite, short[job.environment.name]) for job in heads}) == len(heads):
            return [short[environment.name] for environment in environments]
    return [environment.name for environment in environments]


def is_stale(starts: Sequence[datetime], now: datetime) -> bool:
    """Measured by its usual gap, so that a weekly sweep isn't stale five days in seven. `starts` are newest first."""
    gaps = [(later - earlier).total_seconds() for later, earlier in pairwise(starts)]
    usual = timedelta(seconds=median(gaps or [0]) * STALE_AFTER_GAPS)
    return now - starts[0] > min(max(usual, STALE_AT_THE_EARLIEST), STALE_AT_THE_LATEST)


def _cell(
    farm: Farm, timeline: Timeline, audited: AuditedJob, placed: Sequence[Placed], row: str, now: datetime
) -> Cell:
    job, points = audited.job, timeline.ended or timeline.points
    alarming = [finding for _, finding in placed if finding.alarming and not finding.about_job]
    stale = is_stale([point.started_at for point in points], now)
    was_narrowed = all(point.partial for point in timeline.current[:-1]) and timeline.representative.is_full
    counted = timeline.current[-1] if was_narrowed else points[0]
    return Cell(
        suite=timeline.suite,
        environment=timeline.environment,
        row=row,
        device=job.environment.device,
        state=_state(audited, alarming, stale),
        stale=stale,
        detail=job.detail,
        high=len({finding.problem for finding in alarming}),
        known_failures=audited.known,
        latest=points[0],
        under_way=next((point for point in timeline.points if point.status in ACTIVE), None),
        baseline=_baseline(farm, timeline, audited, alarming) if counted.is_full else None,
        trend=timeline.ended[::-1],
        counted=counted,
        lost=len(lost_tests(finding for _, finding in placed)),
    )


def _state(audited: AuditedJob, alarming: Sequence[Finding], stale: bool) -> CellState:
    job = audited.job
    holds = {
        CellState.RUNNING: job.status in ACTIVE,
        CellState.INCOMPLETE: job.status is not Status.COMPLETE,
        CellState.FINDINGS: bool(alarming),
        CellState.FAILING: bool(audited.open_failures),
        CellState.STALE: stale,
        CellState.ALL_SKIPPED: not any(job.counts.get(outcome) for outcome in EXECUTED),
        CellState.PARTIAL: job.partial,
        CellState.NO_HISTORY: audited.compared_with is None,
    }
    return next((state for state, it_does in holds.items() if it_does), CellState.CLEAN)


def _baseline(farm: Farm, timeline: Timeline, audited: AuditedJob, alarming: Sequence[Finding]) -> CellBaseline | None:
    before_changes = sorted(set(filter(None, (finding.evidence.baseline_run for finding in alarming))), reverse=True)
    candidates = [
        *(run.id for run in before_changes),
        *(point.run for point in timeline.ended[len(timeline.current) :] if point.is_full),
        *([audited.compared_with.id] if audited.compared_with and not audited.job.partial else []),
    ]
    with farm.database.read() as connection:
        for run_id in candidates:
            job = lineage.job_in_run(
                connection, lineage.series_in_run(connection, timeline.series_id, run_id) or timeline.series_id, run_id
            )
            if job and job.status is Status.COMPLETE and not job.partial:
                return CellBaseline(run_id, runs.get_run(connection, run_id).label, job.counts)
    return None
