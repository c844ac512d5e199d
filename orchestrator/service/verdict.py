"""The exit code that a run earns."""

from collections.abc import Sequence

from orchestrator.model.job import Status
from orchestrator.model.records import Job
from orchestrator.model.results import FAILING


def exit_code(jobs: Sequence[Job]) -> int:
    if any(job.status is not Status.COMPLETE for job in jobs):
        return 3
    return 1 if any(FAILING & job.counts.keys() for job in jobs) else 0
