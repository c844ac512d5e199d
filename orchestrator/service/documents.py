"""The JSON that commands print and the API serves."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from orchestrator.dispatch.context import Farm
from orchestrator.model.environment import Environment
from orchestrator.model.known_failures import KnownFailureUse, why_by_test
from orchestrator.model.records import AttemptRecord, Job, Run, overall_status, total_counts
from orchestrator.model.results import Outcome, Result
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.plan.matrix import Plan
from orchestrator.service.known_failures import KnownFailures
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
