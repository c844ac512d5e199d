"""What `farm diff`, `history` and `coverage` print."""

from typing_extensions import TypedDict

from orchestrator.model.audits import CheckCoverage, Coverage, Diff, GapKind, History, IdleKind, JobDiff, SuiteCoverage
from orchestrator.model.findings import RunRef
from orchestrator.model.results import Outcome
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.views.documents.runs import (
    BranchRunReference,
    Document,
    JobReference,
    RunReference,
    branch_run_reference,
    job_reference,
    run_reference,
)


class TransitionEntry(TypedDict):
    before: Outcome | None
    after: Outcome | None
    reason: str
    tests: list[str]


class DifferenceEntry(TypedDict):
    fact: str
    before: str | None
    after: str | None


class JobDiffEntry(TypedDict):
    before: JobReference
    after: JobReference
    transitions: list[TransitionEntry]
    differences: list[DifferenceEntry]
    moved_from: dict[str, str]
    unchanged: int


class UnpairedJobEntry(JobReference):
    run: int


class DiffDocument(Document):
    before: RunReference
    after: RunReference
    jobs: list[JobDiffEntry]
    unpaired: list[UnpairedJobEntry]


def diff_document(diff: Diff) -> DiffDocument:
    return {
        "format": FORMAT_VERSION,
        "before": run_reference(RunRef.of(diff.before)),
        "after": run_reference(RunRef.of(diff.after)),
        "jobs": list(map(_job_diff, diff.jobs)),
        "unpaired": [{**job_reference(job), "run": job.run_id} for job in diff.unpaired],
    }


def _job_diff(diff: JobDiff) -> JobDiffEntry:
    return {
        "before": job_reference(diff.before),
        "after": job_reference(diff.after),
        "transitions": [
            {"before": it.before, "after": it.after, "reason": it.reason, "tests": list(it.tests)}
            for it in diff.transitions
        ],
        "differences": [{"fact": it.fact, "before": it.before, "after": it.after} for it in diff.differences],
        "moved_from": diff.moves,
        "unchanged": diff.unchanged,
    }


class HistoryEntry(JobReference):
    """`id`, `outcome` and `duration` are null where the job didn't have the test."""

    run: BranchRunReference
    id: str | None
    outcome: Outcome | None
    reason: str | None
    duration: float | None


class HistoryDocument(Document):
    suite: str
    ids: list[str]
    results: list[HistoryEntry]


def history_document(history: History) -> HistoryDocument:
    entries: list[HistoryEntry] = [
        {
            "run": branch_run_reference(seen.run),
            **job_reference(seen.job),
            "id": seen.result.id if seen.result else None,
            "outcome": seen.result.outcome if seen.result else None,
            "reason": seen.result.reason if seen.result else None,
            "duration": seen.result.duration if seen.result else None,
        }
        for seen in history.sightings
    ]
    return {"format": FORMAT_VERSION, "suite": history.suite, "ids": history.ids, "results": entries}


class GapEntry(TypedDict):
    kind: GapKind
    title: str
    reasons: list[str]
    tests: list[str]


class CoverEntry(TypedDict):
    environments: list[str]
    smallest: bool


class IdleCheckEntry(TypedDict):
    kind: IdleKind
    file: str
    line: int
    function: str
    text: str
    why: str | None


class ChecksEntry(TypedDict):
    total: int
    idle: list[IdleCheckEntry]


class SuiteCoverageEntry(TypedDict):
    suite: str
    environments: list[str]
    executed: int
    gaps: list[GapEntry]
    cover: CoverEntry
    never_executed: int
    checks: ChecksEntry | None


class CoverageDocument(Document):
    run: RunReference
    suites: list[SuiteCoverageEntry]
    not_full: list[JobReference]


def coverage_document(coverage: Coverage) -> CoverageDocument:
    return {
        "format": FORMAT_VERSION,
        "run": run_reference(RunRef.of(coverage.run)),
        "suites": list(map(_suite, coverage.suites)),
        "not_full": list(map(job_reference, coverage.not_full)),
    }


def _suite(suite: SuiteCoverage) -> SuiteCoverageEntry:
    return {
        "suite": suite.suite,
        "environments": list(suite.environments),
        "executed": suite.executed,
        "gaps": [
            {"kind": gap.kind, "title": gap.title, "reasons": list(gap.reasons), "tests": list(gap.tests)}
            for gap in suite.gaps
        ],
        "cover": {"environments": list(suite.cover.environments), "smallest": suite.cover.smallest},
        "never_executed": suite.never_executed,
        "checks": _checks(suite.checks) if suite.checks else None,
    }


def _checks(checks: CheckCoverage) -> ChecksEntry:
    idle: list[IdleCheckEntry] = [
        {"kind": it.kind, "file": it.file, "line": it.line, "function": it.function, "text": it.text, "why": it.why}
        for it in checks.idle
    ]
    return {"total": checks.total, "idle": idle}
