"""Settles the runs of processes that died: what had finished is stored, and the rest is not run."""

from contextlib import suppress

from orchestrator.backends.protocol import Phase, State
from orchestrator.dispatch.attempts import attempt_of, clear_attempt, store_attempt
from orchestrator.dispatch.context import Farm
from orchestrator.dispatch.ending import Ending, ending_of
from orchestrator.dispatch.owner import as_owner, forget, is_alive
from orchestrator.dispatch.shift import end_unstarted
from orchestrator.ingest.journal import JournalReader
from orchestrator.model.errors import HostLost
from orchestrator.model.job import Status
from orchestrator.model.records import AttemptRecord, Run
from orchestrator.store import attempts, jobs, runs

CANCELLED = Ending(Status.CANCELLED, "Cancelled")


def stopped(run_id: int, cause: str, status: Status = Status.INCOMPLETE) -> Ending:
    return Ending(status, f"{cause}; `farm resume {run_id}` runs the rest")


def recover_abandoned(farm: Farm) -> None:
    with farm.database.read() as connection:
        owned = runs.owned_runs(connection)
    for run in owned:
        if run.owner and not is_alive(farm.config.home, run.owner) and not _goes_on_alone(farm, run):
            with as_owner(farm.config.home) as owner:
                if take_over(farm, run, owner):
                    killed = stopped(run.id, "The farm's process was killed")
                    wind_up(farm, run.id, CANCELLED if run.cancel_requested else killed)


def take_over(farm: Farm, run: Run, owner: str) -> bool:
    """False where a live process has the run, or another got there first."""
    with farm.database.write() as connection:
        previous = runs.get_run(connection, run.id).owner
        if previous and is_alive(farm.config.home, previous):
            return False
        runs.set_owner(connection, run.id, owner)
    if previous:
        forget(farm.config.home, previous)
    return True


def wind_up(farm: Farm, run_id: int, stop: Ending) -> None:
    """Ends whatever is unfinished, and lets go of the run."""
    with farm.database.read() as connection:
        records = attempts.open_attempts(connection, run_id)
    for record in records:
        _stop_and_store(farm, record, stop)
    with farm.database.write() as connection:
        for job in jobs.jobs_of(connection, run_id):
            if job.status is Status.QUEUED:
                end_unstarted(connection, job.id, stop)
        runs.set_owner(connection, run_id, None)


def _stop_and_store(farm: Farm, record: AttemptRecord, stop: Ending) -> None:
    attempt = attempt_of(farm, record)
    with suppress(HostLost):
        farm.fleet.backend(record.backend, record.host).stop(attempt)
    journal = JournalReader(attempt.journal).finish()
    ending = ending_of(attempt.spec, journal, State(Phase.ENDED), may_retry=False, stop=stop)
    store_attempt(farm, record, attempt, journal, ending)
    with suppress(HostLost):
        clear_attempt(farm, record)


def _goes_on_alone(farm: Farm, run: Run) -> bool:
    """A cluster's jobs keep running, and wait there for `farm resume`."""
    with farm.database.read() as connection:
        records = attempts.open_attempts(connection, run.id)
    with suppress(HostLost):
        backends = [farm.fleet.backend(record.backend, record.host) for record in records]
        return not run.cancel_requested and any(backend.outlives_dispatcher for backend in backends)
    return False
