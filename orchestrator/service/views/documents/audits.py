"""Findings, problems, waivers and acceptances: `farm audit` and the routes that mirror it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from itertools import chain, islice
from typing import NotRequired

from typing_extensions import TypedDict

from orchestrator.audit.findings.grouping import fold
from orchestrator.audit.rules import RuleName
from orchestrator.model.audits import Audit, AuditedJob, Closure, WaiverStatus, WaiverUse, Way
from orchestrator.model.baselines import Acceptance
from orchestrator.model.findings import CauseKind, Evidence, Finding, Problem, RunRef, Severity, State
from orchestrator.model.records import Job, Run
from orchestrator.model.results import Outcome
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import audit_exit_code
from orchestrator.service.findings.tallies import RUNS_TALLIED, Tally, tally_runs
from orchestrator.service.views.documents.runs import (
    BranchRunReference,
    Document,
    JobReference,
    KnownFailureEntry,
    RunDocument,
    RunEntry,
    RunReference,
    branch_run_reference,
    job_reference,
    known_failure_entry,
    run_document,
    run_reference,
    runs_document,
)


class FindingKeys(TypedDict):
    key: str
    problem: str
    rule: RuleName
    severity: Severity
    state: State
    suite: str
    environment: str
    reason: str
    summary: str
    evidence: dict[str, object]
    """Open-ended: each rule has keys of its own."""
    waived: bool
    waiver: int | None
    known: str | None


class FindingEntry(FindingKeys):
    tests: list[str]
    on_main: NotRequired[bool]
    """Under `--only-new`: main has these tests in the same finding, so they fail nothing."""


class ClosureEntry(TypedDict):
    way: Way
    account: str
    """How and when, in a sentence."""
    run: RunReference
    branch: str
    successors: list[str]
    """The keys of the findings that hold its tests now."""
    by: str | None
    why: str | None
    at: str | None


class ClosedEntry(FindingKeys):
    tests: list[str]
    closure: ClosureEntry


class ProblemCauseEntry(TypedDict):
    kind: CauseKind
    text: str


class ProblemEntry(TypedDict):
    key: str
    cause: ProblemCauseEntry
    suites: list[str]
    severity: Severity
    state: State
    suite: str
    reason: str
    summary: str
    rules: list[RuleName]
    environments: list[str]
    test_count: int
    findings: list[str]
    """Their keys."""
    waived: bool
    known: str | None


class AuditedJobEntry(JobReference):
    compared_with: RunReference | None
    note: str | None
    known_failures: list[KnownFailureEntry]


class WaiverEntry(TypedDict):
    number: int
    status: WaiverStatus
    suite: str
    tests: list[str]
    why: str
    expires: str
    owner: str | None


class AcceptanceEntry(TypedDict):
    key: str
    rule: RuleName
    tests: list[str]
    why: str
    by: str
    at: str


class StaleAcceptanceEntry(TypedDict):
    id: str
    suite: str
    why: str
    applied: bool
    """Main's history holds it. Otherwise it has covered nothing."""


class SilentEntry(TypedDict):
    suite: str
    environment: str
    last_run: RunReference


class AuditDocument(Document):
    run: BranchRunReference
    exit_code: int
    jobs: list[AuditedJobEntry]
    problems: list[ProblemEntry]
    findings: list[FindingEntry]
    fixed: list[FindingEntry]
    """The findings of the run before whose tests pass again."""
    closed: list[ClosedEntry]
    """Those that closed in any other way."""
    waivers: list[WaiverEntry]
    accepted: list[AcceptanceEntry]
    stale_acceptances: list[StaleAcceptanceEntry]
    silent: list[SilentEntry]


class TallyEntry(TypedDict):
    high: int
    """Open high problems."""
    new: int
    """Those among them that are new."""
    tests: int
    """The tests in them."""
    waived: int
    """High problems under a waiver."""


class TalliedRunEntry(RunEntry):
    findings: TallyEntry | None
    """Null beyond the first 30 runs of a list, and where there is a `findings_error`."""


class TalliedRunsDocument(Document):
    runs: list[TalliedRunEntry]
    findings_error: str | None


class TalliedRunDocument(RunDocument):
    findings: TallyEntry | None
    problems: list[ProblemEntry]
    """The open high ones."""
    findings_error: str | None
    """Why the findings couldn't be read, such as a fault in waivers.toml."""


def tallied_runs_document(farm: Farm, listed: Iterable[tuple[Run, list[Job]]]) -> TalliedRunsDocument:
    rest = iter(listed)
    first = list(islice(rest, RUNS_TALLIED))
    entries = runs_document(chain(first, rest))["runs"]
    tallies = tally_runs(farm, first)
    return {
        "format": FORMAT_VERSION,
        "runs": [{**entry, "findings": _tally(tallies.by_run.get(entry["id"]))} for entry in entries],
        "findings_error": tallies.error,
    }


def tallied_run_document(
    farm: Farm, run: Run, jobs: Sequence[Job], *, tests: Collection[Outcome] = ()
) -> TalliedRunDocument:
    tallies = tally_runs(farm, [(run, jobs)])
    tally = tallies.by_run.get(run.id)
    return {
        **run_document(farm, run, jobs, tests=tests),
        "findings": _tally(tally),
        "problems": list(map(_problem, tally.high if tally else ())),
        "findings_error": tallies.error,
    }


def _tally(tally: Tally | None) -> TallyEntry | None:
    if tally is None:
        return None
    return {"high": len(tally.high), "new": tally.new, "tests": tally.tests, "waived": len(tally.waived)}


def audit_document(audit: Audit) -> AuditDocument:
    return {
        "format": FORMAT_VERSION,
        "run": branch_run_reference(audit.run),
        "exit_code": audit_exit_code(audit),
        "jobs": list(map(_audited_job, audit.jobs)),
        "problems": list(map(_problem, fold(audit.findings))),
        "findings": _findings(audit),
        "fixed": list(map(finding_entry, audit.fixed)),
        "closed": [
            {**finding_keys(it.finding), "tests": list(it.finding.tests), "closure": closure_entry(it)}
            for it in audit.closed
            if it.way is not Way.FIXED
        ],
        "waivers": list(map(_waiver, audit.waivers)),
        "accepted": list(map(_acceptance, audit.accepted)),
        "stale_acceptances": [
            {"id": it.id, "suite": it.suite, "why": it.why, "applied": it.applied} for it in audit.stale
        ],
        "silent": [
            {"suite": job.suite, "environment": job.environment.name, "last_run": run_reference(run)}
            for job, run in audit.silent
        ],
    }


def closure_entry(closure: Closure) -> ClosureEntry:
    return {
        "way": closure.way,
        "account": closure.account,
        "run": run_reference(closure.run),
        "branch": closure.branch,
        "successors": list(closure.successors),
        "by": closure.by,
        "why": closure.why,
        "at": closure.at.isoformat() if closure.at else None,
    }


def _findings(audit: Audit) -> list[FindingEntry]:
    if audit.on_main is None:
        return list(map(finding_entry, audit.findings))
    sides = (audit.findings, False), (audit.on_main, True)
    return [{**finding_entry(it), "on_main": on_main} for findings, on_main in sides for it in findings]


def finding_entry(finding: Finding) -> FindingEntry:
    # mypy takes the absent `on_main` for a key that `**` might hide.
    return {**finding_keys(finding), "tests": list(finding.tests)}  # type: ignore[typeddict-item]


def finding_keys(finding: Finding) -> FindingKeys:
    return {
        "key": finding.key,
        "problem": finding.problem,
        "rule": finding.rule,
        "severity": finding.severity,
        "state": finding.state,
        "suite": finding.suite,
        "environment": finding.environment,
        "reason": finding.reason,
        "summary": finding.summary,
        "evidence": _evidence(finding.evidence),
        "waived": finding.waived,
        "waiver": finding.waiver,
        "known": finding.known,
    }


def _evidence(evidence: Evidence) -> dict[str, object]:
    """Leaves out what is empty."""
    runs = {name: run_reference(value) for name, value in vars(evidence).items() if isinstance(value, RunRef)}
    document = asdict(evidence) | runs
    document |= document.pop("details")
    return {name: list(value) if isinstance(value, tuple) else value for name, value in document.items() if value}


def _audited_job(audited: AuditedJob) -> AuditedJobEntry:
    return {
        **job_reference(audited.job),
        "compared_with": run_reference(audited.compared_with) if audited.compared_with else None,
        "note": "no history, so regressions can't be seen yet" if audited.lacks_history else None,
        "known_failures": list(map(known_failure_entry, audited.known)),
    }


def _problem(problem: Problem) -> ProblemEntry:
    lead = problem.lead
    return {
        "key": problem.key,
        "cause": {"kind": problem.cause.kind, "text": problem.cause.text},
        "suites": problem.suites,
        "severity": lead.severity,
        "state": problem.state,
        "suite": lead.suite,
        "reason": lead.reason,
        "summary": problem.summary,
        "rules": problem.rules,
        "environments": problem.environments,
        "test_count": problem.test_count,
        "findings": [finding.key for finding in problem.findings],
        "waived": lead.waived,
        "known": lead.known,
    }


def _waiver(use: WaiverUse) -> WaiverEntry:
    return {
        "number": use.number,
        "status": use.status,
        "suite": use.suite,
        "tests": list(use.tests),
        "why": use.why,
        "expires": use.expires.isoformat(),
        "owner": use.owner,
    }


def _acceptance(acceptance: Acceptance) -> AcceptanceEntry:
    return {
        "key": acceptance.key,
        "rule": acceptance.rule,
        "tests": list(acceptance.tests),
        "why": acceptance.why,
        "by": acceptance.by,
        "at": acceptance.at.isoformat(),
    }
