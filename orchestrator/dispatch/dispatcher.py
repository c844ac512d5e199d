"""Sees one run through: a thread for each host, until every job has ended or the run is stopped."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from orchestrator.dispatch.backlog import Backlog, Ticket
from orchestrator.dispatch.context import Farm
from orchestrator.dispatch.ending import Ending
from orchestrator.dispatch.host_loop import HostLoop
from orchestrator.dispatch.recovery import CANCELLED, recover_abandoned, stopped, wind_up
from orchestrator.dispatch.shift import Shift
from orchestrator.model.job import ACTIVE
from orchestrator.model.records import Job
from orchestrator.store import attempts, jobs, runs
from orchestrator.store.database import Connection

TICK_SECONDS = 0.25
RECOVERY_SECONDS = 5


@dataclass(frozen=True)
class Watcher:
    """How a caller follows a run, and stops it."""

    show: Callable[[Sequence[Job], Mapping[int, str]], None] = lambda jobs, activity: None
    """Gets the jobs, and what the queued ones are waiting for."""
    stop: Callable[[int], Ending | None] = lambda run_id: None
    detach: Callable[[], bool] = lambda: False
    """True once the caller shuts down: a cluster's jobs then go on until the run is resumed, and others are stopped."""


def dispatch(farm: Farm, run_id: int, watcher: Watcher) -> None:
    """The caller owns the run. On return, even by an error, no job of it is queued or running."""
    shift = Shift(farm, run_id, Backlog([]))
    try:
        loops = _host_loops(shift)
        with ThreadPoolExecutor(len(loops) or 1) as threads:
            working = [threads.submit(loop.run) for loop in loops]
            try:
                shift.stop = _supervise(shift, loops, working, watcher)
            except BaseException as error:
                shift.stop = stopped(run_id, f"The farm stopped: {error or type(error).__name__}")
                raise
            finally:
                shift.over.set()
        for loop in working:
            loop.result()
    finally:
        wind_up(farm, run_id, shift.stop or stopped(run_id, "The farm stopped"))


def _host_loops(shift: Shift) -> list[HostLoop]:
    with shift.farm.database.read() as connection:
        active = [job for job in jobs.jobs_of(connection, shift.run_id) if job.status in ACTIVE]
        tickets = [_ticket(connection, job) for job in active]
        records = {record.job_id: record for record in attempts.open_attempts(connection, shift.run_id)}
    backends = sorted({ticket.spec.backend for ticket in tickets})
    loops = [HostLoop(shift, backend, host) for backend in backends for host in shift.farm.fleet.hosts_of(backend)]
    loops = [loop for loop in loops if any(map(loop.serves, tickets))]
    for ticket in tickets:
        if record := records.get(ticket.job_id):
            next(loop for loop in loops if loop.serves(ticket) and loop.name == record.host).adopt(ticket, record)
        else:
            shift.backlog.put(ticket)
    return loops


def _ticket(connection: Connection, job: Job) -> Ticket:
    spec, last = jobs.spec_of(connection, job.id), jobs.last_full_job(connection, job.series_id)
    assert spec, "an import is never queued"
    return Ticket(job.id, spec, last.seconds if last else 0)


def _supervise(shift: Shift, loops: list[HostLoop], working: list[Future[None]], watcher: Watcher) -> Ending | None:
    recovery_due = time.monotonic() + RECOVERY_SECONDS
    while True:
        shift.changed.clear()
        for loop in working:
            if loop.done():
                loop.result()
        _give_up_unplaceable(shift, loops)
        with shift.farm.database.read() as connection:
            current = jobs.jobs_of(connection, shift.run_id)
            cancelled = runs.get_run(connection, shift.run_id).cancel_requested
        watcher.show(current, shift.activity)
        if not any(job.status in ACTIVE for job in current):
            return None
        if stop := CANCELLED if cancelled else watcher.stop(shift.run_id):
            return stop
        if time.monotonic() >= recovery_due:
            # A dead process may hold the GPUs that these jobs wait for.
            recover_abandoned(shift.farm)
            recovery_due = time.monotonic() + RECOVERY_SECONDS
        shift.changed.wait(TICK_SECONDS)


def _give_up_unplaceable(shift: Shift, loops: list[HostLoop]) -> None:
    def reasons(ticket: Ticket) -> dict[str, str | None]:
        return {loop.name: loop.gone or ticket.refusals.get(loop.name) for loop in loops if loop.serves(ticket)}

    while ticket := shift.backlog.take(lambda ticket: all(reasons(ticket).values())):
        why = "; ".join(f"{ticket.spec.backend} on {host}: {reason}" for host, reason in reasons(ticket).items())
        shift.give_up(ticket, f"No host can take it. {why or 'Its hosts are no longer in farm.toml'}")
