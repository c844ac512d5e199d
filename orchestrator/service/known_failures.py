"""Finds the known failures of stored jobs."""

from collections.abc import Iterable
from functools import cache

from orchestrator.audit.known_failures import uses_of
from orchestrator.audit.waiving import conditions_hold
from orchestrator.dispatch.context import Farm
from orchestrator.model.errors import BadInput
from orchestrator.model.known_failures import KnownFailureUse
from orchestrator.model.records import Job
from orchestrator.model.results import FAILING, PASSING
from orchestrator.service.subjects import Subjects, flat_facts_of
from orchestrator.store import jobs, outcomes
from orchestrator.store.database import Connection


class KnownFailures:
    """Within one transaction. A job that the farm ran keeps the entries that it ran with; an import takes today's."""

    def __init__(self, farm: Farm, connection: Connection) -> None:
        self._connection = connection
        self._suite_named = cache(Subjects(farm, connection).suite_named)

    def of(self, job: Job) -> tuple[KnownFailureUse, ...]:
        spec = jobs.spec_of(self._connection, job.id)
        suite = spec.suite if spec else self._suite_named(job.suite)[1]
        if not (suite and suite.known_failure):
            return ()
        facts = flat_facts_of(self._connection, job)
        entries = [entry for entry in suite.known_failure if conditions_hold(entry.when, facts)]
        results = outcomes.results_having(self._connection, job.id, FAILING | PASSING) if entries else []
        return tuple(uses_of(entries, job, results))

    def to_show(self, job: Job) -> tuple[KnownFailureUse, ...]:
        """Stored results stay readable beside a bad suite file, which is for the audit to complain of."""
        try:
            return self.of(job)
        except BadInput:
            return ()


def known_failures_in(farm: Farm, chosen: Iterable[Job]) -> list[tuple[Job, KnownFailureUse]]:
    with farm.database.read() as connection:
        known = KnownFailures(farm, connection)
        return [(job, use) for job in chosen for use in known.to_show(job)]
