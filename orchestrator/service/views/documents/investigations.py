"""What `farm bisect`, `explain`, `challenge`, `check` and `lint` print."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from orchestrator.audit.facts import PACKAGES
from orchestrator.investigate.lint import LintFinding, LintReport
from orchestrator.model.audits import Audit
from orchestrator.model.findings import CulpritKind, Finding
from orchestrator.model.investigations import (
    Bisection,
    Caught,
    Challenge,
    Explanation,
    Scope,
    StaleSkip,
    StepVerdict,
    Trial,
    TrialVerdict,
)
from orchestrator.model.results import Outcome
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.investigations.check import Check, Dependencies, check_exit_code
from orchestrator.service.views.documents.audits import AuditDocument, audit_document
from orchestrator.service.views.documents.runs import Document, RunReference, run_reference


class CulpritEntry(TypedDict):
    kind: CulpritKind
    good: str | None
    bad: str | None
    name: str | None
    author: str | None
    subject: str | None


class StepEntry(TypedDict):
    title: str
    ran: Scope
    verdict: StepVerdict
    why: str
    run: int | None
    """The scratch run, for `farm logs`. None where no job could be started."""


class BisectionDocument(Document):
    key: str
    culprits: list[CulpritEntry]
    steps: int
    """The jobs that it took, before an interruption too."""
    detail: str
    finished: bool
    trail: list[StepEntry]


def bisection_document(finding: Finding, found: Bisection) -> BisectionDocument:
    return {
        "format": FORMAT_VERSION,
        "key": finding.key,
        "culprits": [
            {
                "kind": it.kind,
                "good": it.good,
                "bad": it.bad,
                "name": it.name,
                "author": it.author,
                "subject": it.subject,
            }
            for it in found.culprits
        ],
        "steps": found.jobs,
        "detail": found.detail,
        "finished": found.finished,
        "trail": [
            {"title": it.title, "ran": it.probe.scope, "verdict": it.verdict, "why": it.why, "run": it.run}
            for it in found.steps
        ],
    }


class ExcerptEntry(TypedDict):
    file: str
    line: int
    text: str


class HandledEntry(TypedDict):
    type: str
    message: str
    file: str | None
    line: int | None
    at_import: bool
    related: bool
    """Whether the skip's condition depends on the code that caught it."""


class ExplanationDocument(Document):
    id: str
    run: int
    suite: str
    environment: str
    reason: str | None
    hidden_by: str | None
    outcome: Outcome | None
    """Of the rerun."""
    condition: str | None
    source: list[ExcerptEntry]
    handled: list[HandledEntry]


def explanation_document(explanation: Explanation) -> ExplanationDocument:
    job, skipped = explanation.job, explanation.skipped
    return {
        "format": FORMAT_VERSION,
        "id": explanation.id,
        "run": job.run_id,
        "suite": job.suite,
        "environment": job.environment.name,
        "reason": skipped.reason,
        "hidden_by": skipped.id if skipped.id != explanation.id else None,
        "outcome": explanation.rerun.outcome if explanation.rerun else None,
        "condition": explanation.condition,
        "source": [{"file": it.file, "line": it.line, "text": it.text} for it in explanation.source],
        "handled": list(map(_handled, explanation.caught)),
    }


def _handled(caught: Caught) -> HandledEntry:
    return {
        "type": caught.handled.type,
        "message": caught.handled.message,
        "file": caught.handled.file,
        "line": caught.handled.line,
        "at_import": caught.at_import,
        "related": caught.distance is not None,
    }


class ChallengedJobEntry(TypedDict):
    suite: str
    environment: str
    run: RunReference
    challenged_at: str
    scratch_run: int | None
    counts: dict[TrialVerdict, int]
    problem: str | None


class SkipSiteEntry(TypedDict):
    file: str
    line: int
    reason: str


class StaleSkipEntry(SkipSiteEntry):
    tests: list[str]
    still_needed_by: int
    suite: str
    environment: str


class TrialEntry(TypedDict):
    id: str
    verdict: TrialVerdict
    reason: str | None
    why: str | None
    skips: list[SkipSiteEntry]
    suite: str
    environment: str


class ChallengeDocument(Document):
    jobs: list[ChallengedJobEntry]
    stale: list[StaleSkipEntry]
    tests: list[TrialEntry]


def challenge_document(found: Sequence[Challenge]) -> ChallengeDocument:
    return {
        "format": FORMAT_VERSION,
        "jobs": list(map(_challenged_job, found)),
        "stale": [_stale_skip(challenge, skip) for challenge in found for skip in challenge.stale],
        "tests": [_trial(challenge, trial) for challenge in found for trial in challenge.trials],
    }


def _challenged_job(challenge: Challenge) -> ChallengedJobEntry:
    return {
        "suite": challenge.suite,
        "environment": challenge.environment,
        "run": run_reference(challenge.run),
        "challenged_at": challenge.at.isoformat(),
        "scratch_run": challenge.scratch_run,
        "counts": {verdict: challenge.count(verdict) for verdict in TrialVerdict},
        "problem": challenge.problem,
    }


def _stale_skip(challenge: Challenge, skip: StaleSkip) -> StaleSkipEntry:
    return {
        "file": skip.file,
        "line": skip.line,
        "reason": skip.reason,
        "tests": list(skip.tests),
        "still_needed_by": skip.still_needed_by,
        "suite": challenge.suite,
        "environment": challenge.environment,
    }


def _trial(challenge: Challenge, trial: Trial) -> TrialEntry:
    return {
        "id": trial.id,
        "verdict": trial.verdict,
        "reason": trial.reason,
        "why": trial.why,
        "skips": [{"file": site.file, "line": site.line, "reason": site.reason} for site in trial.skips],
        "suite": challenge.suite,
        "environment": challenge.environment,
    }


class MergeBaseEntry(TypedDict):
    ref: str
    commit: str
    run: int | None
    problems: list[str]


class LintFindingEntry(TypedDict):
    file: str
    line: int
    rule: str
    message: str


class PackageChangeEntry(TypedDict):
    name: str
    before: str | None
    after: str | None


class DependenciesEntry(TypedDict):
    suite: str
    environment: str
    removed: list[str]
    added: list[str]
    installed: list[PackageChangeEntry]
    failure: str | None


class CheckDocument(AuditDocument):
    dependencies: list[DependenciesEntry]
    base: MergeBaseEntry
    lint: list[LintFindingEntry]


def check_document(check: Check, audit: Audit, ref: str) -> CheckDocument:
    base_run = check.base.id if check.base else None
    return {
        **audit_document(audit),
        "exit_code": check_exit_code(check, audit),
        "base": {"ref": ref, "commit": check.commit, "run": base_run, "problems": check.problems},
        "lint": list(map(_lint_finding, check.lint)),
        "dependencies": list(map(_dependencies, check.dependencies)),
    }


def _dependencies(own: Dependencies) -> DependenciesEntry:
    return {
        "suite": own.job.suite,
        "environment": own.job.environment.name,
        "removed": list(own.removed),
        "added": list(own.added),
        "installed": [
            {"name": it.fact.removeprefix(PACKAGES), "before": it.before, "after": it.after} for it in own.installed
        ],
        "failure": own.failure,
    }


def _lint_finding(finding: LintFinding) -> LintFindingEntry:
    return {"file": finding.file, "line": finding.line, "rule": finding.rule, "message": finding.message}


class LintDocument(Document):
    findings: list[LintFindingEntry]
    checked: int
    suppressed: int
    problems: list[str]


def lint_document(report: LintReport) -> LintDocument:
    return {
        "format": FORMAT_VERSION,
        "findings": list(map(_lint_finding, report.findings)),
        "checked": report.checked,
        "suppressed": report.suppressed,
        "problems": report.problems,
    }
