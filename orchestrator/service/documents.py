"""The JSON that commands print and the API serves."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from orchestrator.audit.findings.grouping import fold
from orchestrator.investigate.removals import Removal
from orchestrator.model.audits import Audit, AuditedJob
from orchestrator.model.baselines import Acceptance
from orchestrator.model.environment import Environment
from orchestrator.model.expectations import KnownFailureUse, why_by_test
from orchestrator.model.findings import Evidence, Finding, Problem, RunRef
from orchestrator.model.investigations import Challenge, Explanation, StaleSkip, Trial, TrialVerdict
from orchestrator.model.records import AttemptRecord, Job, Run, overall_status, total_counts
from orchestrator.model.results import Outcome, Result
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.plan.matrix import Plan
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import KnownFailures, audit_exit_code
from orchestrator.store import attempts, jobs, results
from orchestrator.store.database import Connection

Document = dict[str, Any]
_PUBLIC_LOCK: Any = {"key": True, "packages": True, "conda": True, "base_image": True, "source": {"digest", "revision"}}


def runs_document(listed: Iterable[tuple[Run, list[Job]]]) -> Document:
    summaries = [
        _run_head(run) | {"status": overall_status(its_jobs), "counts": total_counts(its_jobs)}
        for run, its_jobs in listed
    ]
    return {"format": FORMAT_VERSION, "runs": summaries}


def run_document(
    farm: Farm, run: Run, only: Sequence[Job] | None = None, *, tests: Collection[Outcome] = ()
) -> Document:
    """Lists the tests whose outcome is among `tests`."""
    with farm.database.read() as connection:
        known = KnownFailures(farm, connection)
        chosen = only or jobs.jobs_of(connection, run.id)
        described = [_job(connection, job, tests, known.to_show(job)) for job in chosen]
    return {"format": FORMAT_VERSION, **_run_head(run), "notes": run.notes, "jobs": described}


def plan_document(plan: Plan) -> Document:
    planned = [
        {
            "suite": job.spec.suite.name,
            **_environment(job.spec.environment),
            "backend": job.spec.backend,
            "runnable": job.runnable,
            "detail": job.detail,
        }
        for job in plan.jobs
    ]
    return {"format": FORMAT_VERSION, "jobs": planned, "notes": plan.left_out}


def result_document(result: Result) -> Document:
    return result._asdict() | {"cause": result.cause and result.cause._asdict()}


def _run_head(run: Run) -> Document:
    started_at = run.started_at.isoformat(timespec="seconds")
    return {"id": run.id, "label": run.label, "branch": run.branch, "kind": run.kind, "started_at": started_at}


def _environment(environment: Environment) -> Document:
    axes = environment.model_dump(mode="json", exclude={"name"})
    return {"environment": environment.name, **axes, "cuda": environment.cuda_major, "cuda_version": environment.cuda}


def _job(connection: Connection, job: Job, tests: Collection[Outcome], known: Sequence[KnownFailureUse]) -> Document:
    lock = jobs.lock_of(connection, job.id)
    document = {
        "id": job.id,
        "suite": job.suite,
        **_environment(job.environment),
        "status": job.status,
        "detail": job.detail,
        "partial": job.partial,
        "notes": job.notes,
        "seconds": round(job.seconds, 1),
        "collected": job.collected,
        "counts": job.counts,
        "known_failures": [use.document for use in known],
        "facts": jobs.facts_of(connection, job.id),
        "lock": lock and lock.model_dump(mode="json", include=_PUBLIC_LOCK),
        "attempts": [_attempt(attempt) for attempt in attempts.attempts_of(connection, job.id)],
    }
    if tests:
        listed = (result for result in results.results_of(connection, job.id) if result.outcome in tests)
        whys = why_by_test(known)
        document["tests"] = [result_document(result) | {"known": whys.get(result.id)} for result in listed]
    return document


def _attempt(attempt: AttemptRecord) -> Document:
    return {
        "number": attempt.number,
        "backend": attempt.backend,
        "host": attempt.host,
        "gpus": attempt.gpus,
        "cores": attempt.cores,
        "started_at": attempt.started_at.isoformat(timespec="milliseconds"),
        "ended_at": attempt.ended_at and attempt.ended_at.isoformat(timespec="milliseconds"),
        "detail": attempt.detail,
    }


def audit_document(audit: Audit) -> Document:
    return {
        "format": FORMAT_VERSION,
        "run": run_reference(RunRef.of(audit.run)) | {"branch": audit.run.branch},
        "exit_code": audit_exit_code(audit),
        "jobs": list(map(_audited_job, audit.jobs)),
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


def _audited_job(audited: AuditedJob) -> Document:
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


def explanation_document(explanation: Explanation) -> Document:
    job, skipped = explanation.job, explanation.skipped
    return {
        "format": FORMAT_VERSION,
        "id": explanation.id,
        "run": job.run_id,
        "suite": job.suite,
        "environment": job.environment.name,
        "reason": skipped.reason,
        "hidden_by": skipped.id if skipped.id != explanation.id else None,
        "outcome": explanation.rerun and explanation.rerun.outcome,
        "condition": explanation.condition,
        "source": list(map(asdict, explanation.source)),
        "handled": [
            asdict(each.handled) | {"at_import": each.at_import, "related": each.distance is not None}
            for each in explanation.caught
        ],
    }


def challenge_document(found: Sequence[Challenge]) -> Document:
    def listed(challenge: Challenge, parts: Iterable[Trial | StaleSkip]) -> list[Document]:
        return [asdict(part) | {"suite": challenge.suite, "environment": challenge.environment} for part in parts]

    return {
        "format": FORMAT_VERSION,
        "jobs": list(map(_challenged_job, found)),
        "stale": [skip for challenge in found for skip in listed(challenge, challenge.stale)],
        "tests": [trial for challenge in found for trial in listed(challenge, challenge.trials)],
    }


def _challenged_job(challenge: Challenge) -> Document:
    return {
        "suite": challenge.suite,
        "environment": challenge.environment,
        "run": run_reference(challenge.run),
        "challenged_at": challenge.at.isoformat(),
        "scratch_run": challenge.scratch_run,
        "counts": {verdict: challenge.count(verdict) for verdict in TrialVerdict},
        "problem": challenge.problem,
    }


def removal_document(removal: Removal) -> Document:
    return {
        "suite": removal.job.suite,
        "environment": removal.job.environment.name,
        "packages": list(removal.packages),
        "skipped": [result.id for result in removal.skipped],
        "broken": [result.id for result in removal.broken],
    }
