"""Settles runs that were stopped or whose process died: what had finished is stored, and the rest is not run."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from orchestrator.backends.protocol import Phase, State
from orchestrator.backends.registry import BACKENDS
from orchestrator.dispatch.attempts.records import attempt_of, clear_attempt, clear_unused_folders, store_attempt
from orchestrator.dispatch.disk import is_out_of_space
from orchestrator.dispatch.endings import CANCELLED, Ending, end_unstarted, ending_of, stopped
from orchestrator.dispatch.farm import Farm, as_owner, forget, is_alive
from orchestrator.ingest.journal import JournalReader
from orchestrator.model.errors import BadInput, Unavailable
from orchestrator.model.job import Status
from orchestrator.model.records import AttemptRecord, Run, RunKind
from orchestrator.store import attempts, jobs, runs, shards
from orchestrator.store.database import StoreError

SETTLING = "settling-"
"""Starts the token of an owner that only winds a dead process's run up, and will soon let go of it."""
_CALLS_AT_ONCE = 8


def abandoned_runs(farm: Farm) -> list[Run]:
    with farm.database.read() as connection:
        owned = runs.owned_runs(connection)
    return [run for run in owned if run.owner and not is_alive(farm.config.home, run.owner)]


def recover_abandoned(farm: Farm) -> None:
    # On a full disk this can wait, and mustn't keep anyone from reading or from making room.
    with suppress(StoreError, OSError):
        for run in abandoned_runs(farm):
            if not goes_on_alone(farm, run.id):
                with as_owner(farm.config.home, SETTLING) as owner:
                    if take_over(farm, run, owner):
                        killed = stopped("The farm's process was killed or couldn't go on")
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


def goes_on_alone(farm: Farm, run_id: int) -> bool:
    """A cluster's jobs keep running, and wait there for `farm resume`."""
    with farm.database.read() as connection:
        records = attempts.open_attempts(connection, run_id)
        run = runs.get_run(connection, run_id)
    resumable = not run.cancel_requested and run.kind is not RunKind.SCRATCH
    return resumable and any(BACKENDS[record.backend].is_cluster for record in records)


def wind_up(farm: Farm, run_id: int, stop: Ending) -> None:
    """Ends whatever is unfinished, and lets go of the run."""
    with farm.database.read() as connection:
        records = attempts.open_attempts(connection, run_id)
        stop = stop.for_run(runs.get_run(connection, run_id))
    dead = _on_hosts(partial(_stop, farm), records)
    try:
        for record in records:
            _store(farm, record, stop)
    except (StoreError, OSError):
        _on_hosts(lambda it: farm.fleet.backend(it.backend, it.host).remove(farm.attempt_name(it)), dead)
        raise
    _on_hosts(partial(clear_attempt, farm), dead)
    clear_unused_folders(farm, run_id)
    with farm.database.write() as connection:
        for job in jobs.jobs_of(connection, run_id):
            for shard in shards.shards_of(connection, job.id):
                if shard.status is Status.QUEUED:
                    end_unstarted(connection, job.id, shard.number, stop)
        runs.set_owner(connection, run_id, None)


def _on_hosts(action: Callable[[AttemptRecord], None], records: Sequence[AttemptRecord]) -> list[AttemptRecord]:
    """Returns those on which it worked. What the others left is removed when their host is next reached."""

    def works(record: AttemptRecord) -> bool:
        try:
            action(record)
        except (Unavailable, BadInput):
            return False
        return True

    with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
        return [record for record, worked in zip(records, threads.map(works, records), strict=True) if worked]


def _stop(farm: Farm, record: AttemptRecord) -> None:
    backend = farm.fleet.backend(record.backend, record.host)
    try:
        backend.stop(attempt_of(farm, record))
    except (Unavailable, OSError) as error:
        # The end of its journal finds no room here. It must leave the host all the same.
        if not is_out_of_space(error):
            raise


def _store(farm: Farm, record: AttemptRecord, stop: Ending) -> None:
    attempt = attempt_of(farm, record)
    journal = JournalReader(attempt.journal).finish()
    ending = ending_of(attempt.spec, journal, State(Phase.ENDED), may_retry=False, stop=stop)
    store_attempt(farm, record, attempt, journal, ending)
