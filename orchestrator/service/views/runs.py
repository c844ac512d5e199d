"""The list of runs, one run, and one job with its attempts, facts and files."""

from dataclasses import dataclass
from heapq import nlargest
from itertools import accumulate

from orchestrator.model.activity import Activity
from orchestrator.model.audits import Audit, AuditedJob
from orchestrator.model.baselines import FlatFacts
from orchestrator.model.errors import NotFound
from orchestrator.model.expectations import KnownFailureUse
from orchestrator.model.job import ACTIVE, Status
from orchestrator.model.origins import Origin
from orchestrator.model.records import Artifact, ArtifactKind, Run, overall_status, tested_commits, total_counts
from orchestrator.model.results import Outcome
from orchestrator.service.farm import Farm
from orchestrator.service.findings.activity import activity_of
from orchestrator.service.findings.audits import KnownFailures, audit_at_hand
from orchestrator.service.findings.refresh import flat_facts_of
from orchestrator.service.findings.tallies import Tally, tally_runs
from orchestrator.service.lookup import files_of, logs_of
from orchestrator.service.sweeps.firings import SweepState, sweep_states
from orchestrator.service.views.documents.runs import JobEntry, run_document
from orchestrator.service.views.parts import JobBrief, Paged, Paging, RunBrief, View, job_briefs, page_of
from orchestrator.service.views.problems import PROBLEMS_ON_A_PAGE, ProblemBrief, briefs_of, problem_briefs
from orchestrator.service.views.timeline import WorkerTimeline, timeline_of
from orchestrator.store import attempts, jobs, lineage, results, runs, shards

RUNS_ON_A_PAGE = 20
JOBS_TALLIED = 60
"""A list of runs counts findings until it has read this many jobs' audits, so that it stays quick."""
LOG_TAIL_CHARS = 12_000
SLOWEST_SHOWN = 10
PROBLEMS_OF_A_JOB = 5


class RunsQuery(Paged):
    branch: str | None = None


@dataclass(frozen=True)
class RunRow:
    run: Run
    status: Status
    jobs: int
    suites: list[str]
    counts: dict[Outcome, int]
    origins: list[Origin]
    tally: Tally | None


@dataclass(frozen=True)
class RunsView:
    rows: list[RunRow]
    branches: list[str]
    paging: Paging
    sweeps: list[SweepState]


@dataclass(frozen=True)
class JobRow:
    brief: JobBrief
    audited: AuditedJob
    high: int
    files: list[Artifact]


@dataclass(frozen=True)
class RunView:
    run: Run
    status: Status
    rows: list[JobRow]
    audit: Audit
    problems: list[ProblemBrief]
    paging: Paging
    activity: list[Activity]


def runs_view(farm: Farm, query: RunsQuery) -> RunsView:
    with farm.database.read() as connection:
        offset = (query.page - 1) * RUNS_ON_A_PAGE
        listed = runs.list_runs(connection, branch=query.branch, limit=RUNS_ON_A_PAGE + 1, offset=offset)
        its_jobs = lineage.jobs_by_run(connection, [run.id for run in listed[:RUNS_ON_A_PAGE]])
        branches = lineage.recent_branches(connection)
    shown = list(zip(listed, its_jobs.values(), strict=False))
    read_before = accumulate((len(jobs) for _, jobs in shown), initial=0)
    tallies = tally_runs(farm, [it for it, read in zip(shown, read_before, strict=False) if read < JOBS_TALLIED])
    rows = [
        RunRow(
            run,
            overall_status(jobs),
            len(jobs),
            sorted({job.suite for job in jobs}),
            total_counts(jobs),
            tested_commits(jobs),
            tallies.by_run.get(run.id),
        )
        for run, jobs in shown
    ]
    paging = Paging(query.page, RUNS_ON_A_PAGE, more=len(listed) > RUNS_ON_A_PAGE)
    return RunsView(rows, branches, paging, sweep_states(farm))


def run_view(farm: Farm, run: Run, query: Paged) -> RunView:
    audit = audit_at_hand(farm, run)
    jobs = {(audited.job.suite, audited.job.environment.name): audited.job for audited in audit.jobs}
    every = ((jobs[finding.suite, finding.environment], finding) for finding in audit.findings)
    placed = [(job, finding) for job, finding in every if job.status not in ACTIVE]
    with farm.database.read() as connection:
        rows = [
            JobRow(
                brief=brief,
                audited=audited,
                high=len({finding.problem for job, finding in placed if job.id == brief.id and finding.alarming}),
                files=attempts.artifacts_of(connection, brief.id),
            )
            for brief, audited in zip(job_briefs(connection, list(jobs.values())), audit.jobs, strict=True)
        ]
        activity = activity_of(connection, "run", [run.id])
    problems, paging = page_of(problem_briefs(placed), query.page, PROBLEMS_ON_A_PAGE)
    return RunView(run, overall_status(list(jobs.values())), rows, audit, problems, paging, activity)


@dataclass(frozen=True)
class SlowTest:
    id: str
    seconds: float


@dataclass(frozen=True)
class JobView(View):
    run: RunBrief
    job: JobEntry
    """As `farm show --json` gives it."""
    facts: FlatFacts
    """Its facts and lock by dotted name, as comparisons and waivers spell them."""
    known_failures: tuple[KnownFailureUse, ...]
    files: list[Artifact]
    log_tail: str | None
    """The end of its last log. Null where it has none, or the client may not see it."""
    slowest: list[SlowTest]
    test_seconds: float
    """Of all its tests that ran, added up."""
    timeline: WorkerTimeline | None
    """Of its attempts that have ended."""
    activity: list[Activity]
    stopping: bool
    """It or its run was told to stop, and it hasn't yet."""
    problems: list[ProblemBrief]
    """The first of the open ones of high severity."""
    high: int | None
    """How many of those it has. Null where the findings can't be read."""


def job_view(farm: Farm, job_id: int, *, raw: bool) -> JobView:
    with farm.database.read() as connection:
        job = jobs.get_job(connection, job_id)
        run, files = runs.get_run(connection, job.run_id), attempts.artifacts_of(connection, job_id)
        facts, known = flat_facts_of(connection, job), KnownFailures(farm, connection).to_show(job)
        took, activity = results.durations_of(connection, job_id), activity_of(connection, "job", [job_id])
        was_told = run.cancel_requested or bool(shards.cancelled_among(connection, [job_id]))
    slowest = [SlowTest(test, took[test]) for test in nlargest(SLOWEST_SHOWN, took, key=took.__getitem__) if took[test]]
    timeline = timeline_of((file.attempt, events) for file, events in files_of(farm, job, ArtifactKind.EVENTS))
    tails = [_tail(text) for _, text in logs_of(farm, job)] if raw else []
    (document,) = run_document(farm, run, [job])["jobs"]
    tally = tally_runs(farm, [(run, [job])]).by_run.get(run.id)
    gravest = tally.high[:PROBLEMS_OF_A_JOB] if tally else []
    return JobView(
        RunBrief.of(run),
        document,
        facts,
        known,
        files,
        tails[-1] if tails else None,
        slowest,
        round(sum(took.values()), 3),
        timeline,
        activity,
        was_told and job.status in ACTIVE,
        briefs_of(gravest, [(job, problem.lead) for problem in gravest]),
        len(tally.high) if tally else None,
    )


def job_log(farm: Farm, job_id: int) -> str:
    with farm.database.read() as connection:
        job = jobs.get_job(connection, job_id)
    return "\n".join(f"==> {title}\n{text}" for title, text in logs_of(farm, job))


def job_file(farm: Farm, job_id: int, file_id: int) -> tuple[Artifact, bytes]:
    with farm.database.read() as connection:
        for artifact in attempts.artifacts_of(connection, job_id):
            if artifact.id == file_id:
                return artifact, attempts.artifact_content(connection, file_id)
    raise NotFound(f"no file {file_id} in job {job_id}")


def _tail(text: str) -> str:
    return text if len(text) <= LOG_TAIL_CHARS else text[-LOG_TAIL_CHARS:].split("\n", 1)[-1]
