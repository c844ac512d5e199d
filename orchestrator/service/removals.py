"""What became of the tests that need the packages which a run removed."""

from orchestrator.dispatch.context import Farm
from orchestrator.investigate.removals import Removal, removal_in
from orchestrator.model.audits import Audit
from orchestrator.service.browsing import results_of
from orchestrator.store import jobs


def removals_in(farm: Farm, audit: Audit) -> list[Removal]:
    """One for each job that ran under `--without`."""
    with farm.database.read() as connection:
        specs = [(audited.job, jobs.spec_of(connection, audited.job.id)) for audited in audit.jobs]
    return [
        removal_in(job, spec.without_packages, results_of(farm, job), audit.findings)
        for job, spec in specs
        if spec and spec.without_packages and job.counts
    ]
