"""A job without a full account. The one rule that is about a job and not about its tests."""

from orchestrator.audit.keys import finding_key, without_numbers
from orchestrator.model.findings import Finding, Rule, Severity, State
from orchestrator.model.job import Status
from orchestrator.model.records import Job

_WHAT_HAPPENED = {
    Status.QUEUED: "hasn't started yet",
    Status.RUNNING: "is still running",
    Status.INCOMPLETE: "is incomplete",
    Status.NOT_RUN: "didn't run",
    Status.CANCELLED: "was cancelled",
}


def incomplete_finding(job: Job, unfinished: tuple[str, ...], previous: Job | None) -> Finding:
    """`unfinished` are its tests without an outcome, and `previous` is the job before it on its branch."""
    ongoing = previous is not None and previous.status is job.status and _key(previous) == _key(job)
    return Finding(
        key=_key(job),
        rule=Rule.INCOMPLETE,
        severity=Severity.HIGH,
        state=State.ONGOING if ongoing else State.NEW,
        suite=job.suite,
        environment=job.environment.name,
        reason=job.detail or job.status,
        tests=unfinished,
        summary=f"The job {_WHAT_HAPPENED[job.status]}" + (f": {job.detail}" if job.detail else ""),
    )


def _key(job: Job) -> str:
    shape = without_numbers(job.detail or job.status)
    return finding_key(Rule.INCOMPLETE, Severity.HIGH, job.suite, job.key_name, shape)
