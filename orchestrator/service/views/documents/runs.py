"""Runs, jobs and results: `farm runs`, `show` and `import`, and the routes under /api/runs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime

from pydantic import SkipValidation
from typing_extensions import TypedDict

from orchestrator.model.environment import Environment, Mode
from orchestrator.model.expectations import KnownFailureUse, why_by_test
from orchestrator.model.findings import RunRef
from orchestrator.model.job import Lock, Status
from orchestrator.model.origins import Origin
from orchestrator.model.records import AttemptRecord, Job, Run, RunKind, overall_status, total_counts
from orchestrator.model.results import Outcome, Result
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import KnownFailures
from orchestrator.store import attempts, jobs, results
from orchestrator.store.database import Connection


class Document(TypedDict):
    format: int


class RunReference(TypedDict):
    id: int
    label: str | None
    started_at: str


class BranchRunReference(RunReference):
    branch: str


class OriginKeys(TypedDict):
    """Each is null where it is unknown."""

    commit: str | None
    commit_url: str | None
    dirty: bool
    """The files that were tested differed from the commit's."""
    pull_request_head: str | None
    """Where `commit` is the merge that the forge made of a pull request."""
    url: str | None
    """The CI job."""


def origin_keys(origin: Origin) -> OriginKeys:
    return {
        "commit": origin.commit,
        "commit_url": origin.commit_url,
        "dirty": origin.dirty,
        "pull_request_head": origin.head,
        "url": origin.url,
    }


class JobReference(OriginKeys):
    suite: str
    environment: str
    status: Status
    partial: bool


def run_reference(run: RunRef) -> RunReference:
    started_at = datetime.fromtimestamp(run.at, UTC).isoformat(timespec="seconds")
    return {"id": run.id, "label": run.label, "started_at": started_at}


def branch_run_reference(run: Run) -> BranchRunReference:
    return {**run_reference(RunRef.of(run)), "branch": run.branch}


def job_reference(job: Job) -> JobReference:
    return {
        "suite": job.suite,
        "environment": job.environment.name,
        "status": job.status,
        "partial": job.partial,
        **origin_keys(job.origin),
    }


class CauseEntry(TypedDict):
    type: str
    message: str
    location: str | None


class WorkEntry(TypedDict):
    """Null where it wasn't recorded, or where some of it may have been in child processes."""

    checks: int | None
    launches: int | None


class ResultEntry(TypedDict):
    id: str
    outcome: Outcome
    reason: str | None
    cause: CauseEntry | None
    duration: float
    location: str | None
    traceback: str | None
    collector: bool
    work: WorkEntry


class JobResultEntry(ResultEntry):
    known: str | None
    """Why it fails, where it is a known failure."""


def result_entry(result: Result) -> ResultEntry:
    cause, work = result.cause, result.work
    return {
        "id": result.id,
        "outcome": result.outcome,
        "reason": result.reason,
        "cause": {"type": cause.type, "message": cause.message, "location": cause.location} if cause else None,
        "duration": result.duration,
        "location": result.location,
        "traceback": result.traceback,
        "collector": result.collector,
        "work": {"checks": work.all_checks if work else None, "launches": work.all_launches if work else None},
    }


class EnvironmentKeys(TypedDict):
    environment: str
    mode: Mode | None
    cuda: str | None
    """The major version."""
    platform: str | None
    python: str | None
    device: str | None
    driver: str | None
    variant: str | None
    host_labels: list[str]
    variables: list[str]
    pins: list[str]
    cuda_version: str | None
    """As it was asked for."""


def environment_keys(environment: Environment) -> EnvironmentKeys:
    return {
        "environment": environment.name,
        "mode": environment.mode,
        "cuda": environment.cuda_major,
        "platform": environment.platform,
        "python": environment.python,
        "device": environment.device,
        "driver": environment.driver,
        "variant": environment.variant,
        "host_labels": list(environment.host_labels),
        "variables": list(environment.variables),
        "pins": list(environment.pins),
        "cuda_version": environment.cuda,
    }


class KnownFailureEntry(TypedDict):
    why: str
    when: dict[str, str]
    failed: list[str]
    passed: list[str]
    unmatched: list[str]


def known_failure_entry(use: KnownFailureUse) -> KnownFailureEntry:
    return {
        "why": use.why,
        "when": use.when,
        "failed": list(use.failed),
        "passed": list(use.passed),
        "unmatched": list(use.unmatched),
    }


class SourceEntry(TypedDict):
    digest: str
    revision: str | None


class LockEntry(TypedDict):
    key: str
    packages: dict[str, str]
    conda: dict[str, str]
    base_image: str | None
    source: SourceEntry | None


class PartnerEntry(TypedDict):
    run: int
    job: int
    suite: str
    environment: str


class AttemptEntry(TypedDict):
    number: int
    shard: int
    backend: str
    host: str
    gpus: list[str]
    cores: int
    started_at: str
    ended_at: str | None
    detail: str
    warm_from: int | None
    """Once it has ended: the run that began the kernel caches with which it started. Null if it was cold."""
    shared_with: list[PartnerEntry]


class ListedTests(TypedDict, total=False):
    # FastAPI would otherwise check and copy every result before sending it.
    tests: SkipValidation[list[JobResultEntry]]


class JobEntry(ListedTests, EnvironmentKeys, OriginKeys):
    id: int
    suite: str
    status: Status
    detail: str
    partial: bool
    notes: list[str]
    seconds: float
    collected: int | None
    counts: dict[Outcome, int]
    known_failures: list[KnownFailureEntry]
    facts: Mapping[str, object]
    """Open-ended: an imported file may hold facts that this version doesn't know."""
    lock: LockEntry | None
    attempts: list[AttemptEntry]


def _job(connection: Connection, job: Job, tests: Collection[Outcome], known: Sequence[KnownFailureUse]) -> JobEntry:
    lock = jobs.lock_of(connection, job.id)
    return {
        "id": job.id,
        "suite": job.suite,
        **environment_keys(job.environment),
        **origin_keys(job.origin),
        "status": job.status,
        "detail": job.detail,
        "partial": job.partial,
        "notes": job.notes,
        "seconds": round(job.seconds, 1),
        "collected": job.collected,
        "counts": job.counts,
        "known_failures": list(map(known_failure_entry, known)),
        "facts": jobs.facts_of(connection, job.id),
        "lock": _lock(lock) if lock else None,
        "attempts": list(map(_attempt, attempts.attempts_of(connection, job.id))),
        **_tests(connection, job, tests, known),
    }


def _tests(
    connection: Connection, job: Job, wanted: Collection[Outcome], known: Sequence[KnownFailureUse]
) -> ListedTests:
    if not wanted:
        return {}
    listed = (result for result in results.results_of(connection, job.id) if result.outcome in wanted)
    whys = why_by_test(known)
    return {"tests": [{**result_entry(result), "known": whys.get(result.id)} for result in listed]}


def _lock(lock: Lock) -> LockEntry:
    return {
        "key": lock.key,
        "packages": lock.packages,
        "conda": lock.conda,
        "base_image": lock.base_image,
        "source": {"digest": lock.source.digest, "revision": lock.source.revision} if lock.source else None,
    }


def _attempt(attempt: AttemptRecord) -> AttemptEntry:
    return {
        "number": attempt.number,
        "shard": attempt.shard,
        "backend": attempt.backend,
        "host": attempt.host,
        "gpus": attempt.gpus,
        "cores": attempt.cores,
        "started_at": attempt.started_at.isoformat(timespec="milliseconds"),
        "ended_at": attempt.ended_at.isoformat(timespec="milliseconds") if attempt.ended_at else None,
        "detail": attempt.detail,
        "warm_from": attempt.warm_from,
        "shared_with": [
            {"run": it.run, "job": it.job, "suite": it.suite, "environment": it.environment} for it in attempt.partners
        ],
    }


class RunKeys(TypedDict):
    id: int
    label: str | None
    branch: str
    kind: RunKind
    started_at: str
    commits: list[str]
    """Those that its jobs tested."""


class RunEntry(RunKeys):
    status: Status
    counts: dict[Outcome, int]


class RunsDocument(Document):
    runs: list[RunEntry]


class RunDocument(RunKeys, Document):
    notes: list[str]
    jobs: list[JobEntry]


def runs_document(listed: Iterable[tuple[Run, list[Job]]]) -> RunsDocument:
    entries: list[RunEntry] = [
        {**_run_keys(run, its_jobs), "status": overall_status(its_jobs), "counts": total_counts(its_jobs)}
        for run, its_jobs in listed
    ]
    return {"format": FORMAT_VERSION, "runs": entries}


def run_document(
    farm: Farm, run: Run, only: Sequence[Job] | None = None, *, tests: Collection[Outcome] = ()
) -> RunDocument:
    """Lists the tests whose outcome is among `tests`."""
    with farm.database.read() as connection:
        known = KnownFailures(farm, connection)
        chosen = only or jobs.jobs_of(connection, run.id)
        entries = [_job(connection, job, tests, known.to_show(job)) for job in chosen]
    return {"format": FORMAT_VERSION, **_run_keys(run, chosen), "notes": run.notes, "jobs": entries}


def _run_keys(run: Run, its_jobs: Sequence[Job]) -> RunKeys:
    started_at = run.started_at.isoformat(timespec="seconds")
    commits = list(dict.fromkeys(job.origin.commit for job in its_jobs if job.origin.commit))
    return {
        "id": run.id,
        "label": run.label,
        "branch": run.branch,
        "kind": run.kind,
        "started_at": started_at,
        "commits": commits,
    }
