"""What runs and their failures come to, for the commands that show results and not the audit itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from orchestrator.audit.findings.grouping import fold
from orchestrator.audit.findings.waivers import Waiving
from orchestrator.model.audits import Audit
from orchestrator.model.errors import FarmError
from orchestrator.model.findings import Problem, Severity, State
from orchestrator.model.job import ACTIVE, Status
from orchestrator.model.records import Job, Run
from orchestrator.model.results import FAILING, Result
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import audit_at_hand, read_waivers
from orchestrator.service.findings.refresh import audit_changes, flat_facts_of
from orchestrator.store import audits

RUNS_TALLIED = 30


@dataclass(frozen=True)
class Tally:
    """The high problems of some jobs of one run."""

    high: list[Problem] = field(default_factory=list)
    waived: list[Problem] = field(default_factory=list)
    lacks_history: bool = False

    @classmethod
    def of(cls, audit: Audit, jobs: Sequence[Job]) -> "Tally":
        """A job that is still running has found nothing yet."""
        ended = {(job.suite, job.environment.name) for job in jobs if job.status not in ACTIVE}
        problems = fold(it for it in audit.findings if (it.suite, it.environment) in ended)
        high = [problem for problem in problems if problem.lead.severity is Severity.HIGH]
        ids = {job.id for job in jobs}
        lacks_history = any(it.lacks_history for it in audit.jobs if it.job.id in ids)
        return cls([it for it in high if not it.lead.waived], [it for it in high if it.lead.waived], lacks_history)

    @property
    def new(self) -> int:
        return sum(problem.state is State.NEW for problem in self.high)

    @property
    def tests(self) -> int:
        return len({(it.suite, test) for problem in self.high for it in problem.grave for test in it.tests})


@dataclass(frozen=True)
class Tallies:
    by_run: dict[int, Tally]
    error: str | None = None
    """Why some are missing: results stay readable beside a bad waivers.toml or suite file."""


def tally_runs(farm: Farm, listed: Sequence[tuple[Run, Sequence[Job]]]) -> Tallies:
    """Of the first `RUNS_TALLIED`, since waivers apply on reading and a history can hold thousands."""
    found = {}
    try:
        audit_changes(farm)
        for run, jobs in listed[:RUNS_TALLIED]:
            found[run.id] = Tally() if _is_quiet(farm, jobs) else Tally.of(audit_at_hand(farm, run), jobs)
    except FarmError as error:
        return Tallies(found, str(error))
    return Tallies(found)


def _is_quiet(farm: Farm, jobs: Sequence[Job]) -> bool:
    """Whether it has history and nothing high. Reading adds high findings only for incomplete jobs and for failures."""
    if any(job.status is not Status.COMPLETE or FAILING & job.counts.keys() for job in jobs):
        return False
    with farm.database.read() as connection:
        stored = (audits.audit_of(connection, job.id) for job in jobs)
        return all(it and it.compared_with and not any(found.alarming for found in it.findings) for it in stored)


def waived_failures(farm: Farm, audit: Audit, job: Job, results: Sequence[Result]) -> set[str]:
    """The failing tests that waivers keep out of the exit code."""
    waiving = Waiving(read_waivers(farm), datetime.now(UTC).date())
    with farm.database.read() as connection:
        waivers = waiving.in_force(job, flat_facts_of(connection, job))
    waived = [
        it for it in audit.findings if it.waived and (it.suite, it.environment) == (job.suite, job.environment.name)
    ]
    failures = (result for result in results if waivers and result.outcome in FAILING)
    return {failure.id for failure in failures if not waiving.open_failures([failure], waived, waivers)}
