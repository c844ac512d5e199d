"""The exit code that a run earns."""

from orchestrator.model.audits import Audit
from orchestrator.model.job import Status


def audit_exit_code(audit: Audit) -> int:
    if any(audited.job.status is not Status.COMPLETE for audited in audit.jobs):
        return 3
    return 1 if any(finding.alarming for finding in audit.findings) else 0


def run_exit_code(audit: Audit) -> int:
    """A run also fails for a failure that isn't new, unless it is known or waived."""
    return audit_exit_code(audit) or int(any(audited.open_failures for audited in audit.jobs))
