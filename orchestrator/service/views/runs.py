"""The list of runs, and one run. Their JSON is that of `farm runs`, `show` and `audit`."""

from dataclasses import dataclass

from orchestrator.dispatch.context import Farm
from orchestrator.model.audits import Audit, AuditedJob
from orchestrator.model.job import ACTIVE, Status
from orchestrator.model.records import Artifact, Run, overall_status, total_counts
from orchestrator.model.results import Outcome
from orchestrator.service.auditing import audit_at_hand
from orchestrator.service.views.parts import JobBrief, Paged, Paging, job_briefs, page_of
from orchestrator.service.views.problems import PROBLEMS_ON_A_PAGE, ProblemBrief, problem_briefs
from orchestrator.store import artifacts, runs, timelines

RUNS_ON_A_PAGE = 20


class RunsQuery(Paged):
    branch: str | None = None


@dataclass(frozen=True)
class RunRow:
    run: Run
    status: Status
    jobs: int
    suites: list[str]
    counts: dict[Outcome, int]


@dataclass(frozen=True)
class RunsView:
    rows: list[RunRow]
    branches: list[str]
    paging: Paging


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


def runs_view(farm: Farm, query: RunsQuery) -> RunsView:
    with farm.database.read() as connection:
        offset = (query.page - 1) * RUNS_ON_A_PAGE
        listed = runs.list_runs(connection, branch=query.branch, limit=RUNS_ON_A_PAGE + 1, offset=offset)
        its_jobs = timelines.jobs_by_run(connection, [run.id for run in listed[:RUNS_ON_A_PAGE]])
        branches = timelines.recent_branches(connection)
    rows = [
        RunRow(run, overall_status(jobs), len(jobs), sorted({job.suite for job in jobs}), total_counts(jobs))
        for run, jobs in zip(listed, its_jobs.values(), strict=False)
    ]
    return RunsView(rows, branches, Paging(query.page, RUNS_ON_A_PAGE, more=len(listed) > RUNS_ON_A_PAGE))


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
                files=artifacts.artifacts_of(connection, brief.id),
            )
            for brief, audited in zip(job_briefs(connection, list(jobs.values())), audit.jobs, strict=True)
        ]
    problems, paging = page_of(problem_briefs(placed), query.page, PROBLEMS_ON_A_PAGE)
    return RunView(run, overall_status(list(jobs.values())), rows, audit, problems, paging)
