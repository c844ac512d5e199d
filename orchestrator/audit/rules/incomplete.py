"""A job without a full account. The one rule that is about a job and not about its tests."""

from collections.abc import Iterator

from orchestrator.audit.keys import finding_key, without_numbers
from orchestrator.audit.rules.rule import NoDetails, Rule
from orchestrator.model.findings import Finding, Severity, State
from orchestrator.model.job import Status
from orchestrator.model.records import Job

_WHAT_HAPPENED: dict[Status | None, str] = {
    Status.QUEUED: "hasn't started yet",
    Status.RUNNING: "is still running",
    Status.INCOMPLETE: "is incomplete",
    Status.NOT_RUN: "didn't run",
    Status.CANCELLED: "was cancelled",
}


class Incomplete(Rule[NoDetails]):
    name = "incomplete"
    about_jobs = True

    def job_findings(self, job: Job, unfinished: tuple[str, ...], previous: Job | None) -> Iterator[Finding]:
        ongoing = previous is not None and previous.status is job.status and self._key(previous) == self._key(job)
        yield Finding(
            key=self._key(job),
            rule=self.name,
            severity=Severity.HIGH,
            state=State.ONGOING if ongoing else State.NEW,
            suite=job.suite,
            environment=job.environment.name,
            reason=job.detail or job.status,
            tests=unfinished,
            summary=_headline(job.status) + (f": {job.detail}" if job.detail else ""),
            job_status=job.status,
        )

    def headline(self, finding: Finding) -> str:
        return _headline(finding.job_status)

    def _key(self, job: Job) -> str:
        shape = without_numbers(job.detail or job.status)
        return finding_key(self.name, Severity.HIGH, job.suite, job.key_name, shape)


def _headline(status: Status | None) -> str:
    return f"The job {_WHAT_HAPPENED[status]}"
