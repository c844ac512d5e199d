"""Sees one run through: a thread for each host, until every job has ended or the run is stopped."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from orchestrator.dispatch.attempts.recovery import goes_on_alone, recover_abandoned, wind_up
from orchestrator.dispatch.disk import DiskFull, keep_reserve, release_reserve, require_space
from orchestrator.dispatch.durations import built_in_seconds
from orchestrator.dispatch.endings import CANCELLED, Ending, stopped
from orchestrator.dispatch.farm import Farm
from orchestrator.dispatch.fleet import in_background
from orchestrator.dispatch.host_loop import HostLoop
from orchestrator.dispatch.state import HostState, JobState, RunState, Ticket
from orchestrator.model.job import ACTIVE
from orchestrator.model.records import Job, Run
from orchestrator.plan.matrix import no_host
from orchestrator.store import attempts, jobs, runs, shards
from orchestrator.store.database import Connection, StoreError

TICK_SECONDS = 0.25
RECOVERY_SECONDS = 5
SHUTDOWN_SECONDS = 10
"""How long the end of a run waits for a silent host, to remove what was lost there."""

Working = dict[HostLoop, Future[None]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Watcher:
    """How a caller follows a run, and stops it."""

    show: Callable[[Sequence[Job], Mapping[int, str]], None] = lambda jobs, activity: None
    """Gets the jobs, and what the queued ones are waiting for."""
    stop: Callable[[], Ending | None] = lambda: None
    detach: Callable[[], bool] = lambda: False
    """True once the caller shuts down: a cluster's jobs then go on until the run is resumed, and others are stopped."""
    stored: Callable[[Run], object] = lambda run: None
    """Gets a new run once it is stored, before any of its jobs starts."""
    say: Callable[[str], None] = log.info
    """Gets remarks on what follows a run."""


def dispatch(farm: Farm, run_id: int, watcher: Watcher) -> None:
    """The caller owns the run. On return no job of it is queued or running, unless it was left to a cluster.

    Where the database can't be written, the attempts are stopped all the same, and the next command stores them.
    """
    try:
        keep_reserve(farm.config.home)
        stop = _run_hosts(farm, run_id, watcher)
        if not (watcher.detach() and goes_on_alone(farm, run_id)):
            wind_up(farm, run_id, stop)
    except BaseException as error:
        cause = _cause_of(farm, run_id, error)
        why = f"The farm stopped: {str(error) or type(error).__name__}"
        if isinstance(cause, DiskFull):
            why = "The disk was full"
            release_reserve(farm.config.home)
        with suppress(StoreError, OSError):
            wind_up(farm, run_id, stopped(why))
        raise cause from cause.__cause__


def _cause_of(farm: Farm, run_id: int, error: BaseException) -> BaseException:
    try:
        require_space(farm.config.home, run_id, error)
    except DiskFull as full:
        return full
    return error


def _run_hosts(farm: Farm, run_id: int, watcher: Watcher) -> Ending:
    """Returns what becomes of the jobs that are unfinished."""
    with farm.database.read() as connection:
        run_state = RunState(farm, runs.get_run(connection, run_id))
    working = {loop: in_background(loop.run) for loop in _host_loops(run_state)}
    try:
        stop = _supervise(run_state, working, watcher)
    finally:
        run_state.end()
        wait(working.values(), SHUTDOWN_SECONDS)
        while any(loop.is_at_work for loop in working):
            time.sleep(0.05)
    _raise_failures(working)
    return stop


def _host_loops(run_state: RunState) -> list[HostLoop]:
    with run_state.farm.database.read() as connection:
        tickets = _tickets(connection, run_state.run.id)
        records = {(it.job_id, it.shard): it for it in attempts.open_attempts(connection, run_state.run.id)}
    for backend in sorted({ticket.spec.backend for ticket in tickets}):
        host_states = [HostState(backend, name) for name in run_state.farm.fleet.hosts_of(backend)]
        run_state.hosts += [host_state for host_state in host_states if any(map(host_state.serves, tickets))]
    loops = {(host_state.backend, host_state.name): HostLoop(run_state, host_state) for host_state in run_state.hosts}
    for ticket in tickets:
        if record := records.get((ticket.job.id, ticket.shard)):
            loops[record.backend, record.host].poller.adopt(ticket, record)
        else:
            run_state.backlog.put(ticket)
    return list(loops.values())


def _tickets(connection: Connection, run_id: int) -> list[Ticket]:
    active = [job for job in jobs.jobs_of(connection, run_id) if job.status in ACTIVE]
    known = {job.id: last.seconds for job in active if (last := jobs.last_full_job(connection, job.series_id))}
    # A job without a history may be the longest.
    unknown = max(known.values(), default=0)
    tickets = []
    for job in active:
        spec, lock = jobs.spec_of(connection, job.id), jobs.lock_of(connection, job.id)
        assert spec, "an import is never queued"
        holders = attempts.recent_hosts(connection, job.series_id, spec.backend)
        drivers = [facts.get("driver") for facts in shards.facts_of(connection, job.id).values() if spec.gpus]
        seconds = known.get(job.id, unknown) / spec.shards
        job_state = JobState(job.id, spec, seconds, holders, lock, next(filter(None, drivers), None))
        job_state.guess = built_in_seconds(spec)
        tickets += [Ticket(job_state, it.number) for it in shards.shards_of(connection, job.id) if it.status in ACTIVE]
    return tickets


def _supervise(run_state: RunState, working: Working, watcher: Watcher) -> Ending:
    farm, run_id = run_state.farm, run_state.run.id
    recovery: Future[None] | None = None
    recovery_due = time.monotonic() + RECOVERY_SECONDS
    while True:
        run_state.changed.clear()
        _raise_failures(working)
        require_space(farm.config.home, run_id)
        _review_backlog(run_state)
        with farm.database.read() as connection:
            current = jobs.jobs_of(connection, run_id)
            run_state.cancelled = shards.cancelled_among(connection, [job.id for job in current])
            cancelled = runs.get_run(connection, run_id).cancel_requested
        watcher.show(current, run_state.activity)
        if stop := CANCELLED if cancelled else watcher.stop():
            return stop
        if watcher.detach() or not any(job.status in ACTIVE for job in current):
            return stopped("The farm was shut down")
        if time.monotonic() >= recovery_due and (recovery is None or recovery.done()):
            # A dead process may hold the GPUs that these jobs wait for.
            recovery = in_background(partial(recover_abandoned, farm))
            recovery_due = time.monotonic() + RECOVERY_SECONDS
        run_state.changed.wait(TICK_SECONDS)


def _raise_failures(working: Working) -> None:
    for thread in working.values():
        if thread.done():
            thread.result()


def _review_backlog(run_state: RunState) -> None:
    """Ends the shards that were cancelled or have no host left, and says of others that their hosts are silent."""
    for ticket in run_state.backlog.tickets():
        reasons = {host_state: host_state.refusal(ticket) for host_state in run_state.hosts_for(ticket)}
        possible = [host_state for host_state, reason in reasons.items() if not reason]
        if ticket.job.id in run_state.cancelled:
            run_state.give_up(ticket, CANCELLED.detail, CANCELLED.status)
        elif not possible:
            run_state.give_up(ticket, no_host([f"{it.backend} on {it.name}: {why}" for it, why in reasons.items()]))
        elif all(host_state.silence for host_state in possible):
            run_state.activity[ticket.job.id] = f"waiting for host {possible[0].name}: {possible[0].silence}"
