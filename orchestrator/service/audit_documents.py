"""The JSON of audits, which commands print and the API serves."""

from dataclasses import asdict
from datetime import UTC, datetime

from orchestrator.audit.problems import fold
from orchestrator.model.audits import Audit, AuditedJob
from orchestrator.model.baselines import Acceptance
from orchestrator.model.findings import Evidence, Finding, Problem, RunRef
from orchestrator.model.records import Job
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.documents import Document
from orchestrator.service.verdict import audit_exit_code


def audit_document(audit: Audit) -> Document:
    return {
        "format": FORMAT_VERSION,
        "run": run_reference(RunRef.of(audit.run)) | {"branch": audit.run.branch},
        "exit_code": audit_exit_code(audit),
        "jobs": list(map(_job, audit.jobs)),
        "problems": list(map(_problem, fold(audit.findings))),
        "findings": list(map(finding_document, audit.findings)),
        "waivers": [
            asdict(use) | {"tests": list(use.tests), "expires": use.expires.isoformat()} for use in audit.waivers
        ],
        "accepted": list(map(_acceptance, audit.accepted)),
    }


def finding_document(finding: Finding) -> Document:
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
        "tests": list(finding.tests),
        "evidence": _evidence(finding.evidence),
        "waived": finding.waived,
        "waiver": finding.waiver,
        "known": finding.known,
    }


def run_reference(run: RunRef) -> Document:
    started_at = datetime.fromtimestamp(run.at, UTC).isoformat(timespec="seconds")
    return {"id": run.id, "label": run.label, "started_at": started_at}


def job_reference(job: Job) -> Document:
    return {"suite": job.suite, "environment": job.environment.name, "status": job.status, "partial": job.partial}


def _evidence(evidence: Evidence) -> Document:
    """Only what the rule has to say."""
    runs = {name: run_reference(value) for name, value in vars(evidence).items() if isinstance(value, RunRef)}
    document = asdict(evidence) | runs
    return {name: list(value) if isinstance(value, tuple) else value for name, value in document.items() if value}


def _job(audited: AuditedJob) -> Document:
    return job_reference(audited.job) | {
        "compared_with": audited.compared_with and run_reference(audited.compared_with),
        "note": "no history, so regressions can't be seen yet" if audited.lacks_history else None,
        "known_failures": [use.document for use in audited.known],
    }


def _problem(problem: Problem) -> Document:
    lead = problem.lead
    return {
        "key": problem.key,
        "severity": lead.severity,
        "state": problem.state,
        "suite": lead.suite,
        "reason": lead.reason,
        "summary": lead.summary,
        "rules": problem.rules,
        "environments": problem.environments,
        "test_count": len(problem.tests),
        "findings": [finding.key for finding in problem.findings],
        "waived": lead.waived,
        "known": lead.known,
    }


def _acceptance(acceptance: Acceptance) -> Document:
    return {
        "key": acceptance.key,
        "rule": acceptance.rule,
        "tests": list(acceptance.tests),
        "why": acceptance.why,
        "by": acceptance.by,
        "at": acceptance.at.isoformat(),
    }
