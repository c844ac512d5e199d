"""Gets jobs ready on one host while its GPUs are at work: environments are built and folders laid out."""

import shutil
import threading
import time
import uuid
from collections import defaultdict
from functools import partial

from orchestrator.backends.protocol import Backend
from orchestrator.dispatch.attempts.kernels import offer_kernels
from orchestrator.dispatch.attempts.records import lay_out
from orchestrator.dispatch.disk import DiskFull, is_out_of_space, require_space
from orchestrator.dispatch.fleet import in_background
from orchestrator.dispatch.state import MAX_ATTEMPTS, HostState, RunState, Ticket
from orchestrator.model.errors import FarmError, HostLost
from orchestrator.model.hosts import Host, Share
from orchestrator.model.job import Lock
from orchestrator.model.records import ArtifactKind
from orchestrator.plan.load import Load
from orchestrator.plan.placement import share_of
from orchestrator.plan.scheduling import is_worth_preparing, urgency
from orchestrator.store import attempts, jobs
from orchestrator.store.database import Connection, StoreError

BUILDS_AT_ONCE = 2
HEAD_START_SECONDS = 3
"""For the hosts that hold a job's image, before others may build it."""
QUICK_SECONDS = 2
"""A preparation that has nothing to build takes less. It is also the most that a ready job waits for a longer one."""


class Preparation:
    """Begins at once, in the background."""

    def __init__(self, run_state: RunState, backend: Backend, ticket: Ticket, host: Host) -> None:
        self.ticket = ticket
        self.folder = (
            run_state.farm.config.home.work / f"{run_state.farm.staging_prefix(run_state.run.id)}{uuid.uuid4().hex}"
        )
        self.changed_at = time.monotonic()
        """When it began, and then when it became ready."""
        self._is_discarded, self._copying = False, threading.Lock()
        self.lock = in_background(partial(self._prepare, run_state, backend, host))

    def discard(self) -> None:
        self._is_discarded = True
        self.lock.add_done_callback(lambda _: shutil.rmtree(self.folder, ignore_errors=True))

    def wait_for_copying(self) -> None:
        """Once it is discarded, nothing is written to its folder after this. A build isn't waited for."""
        with self._copying:
            pass

    def _prepare(self, run_state: RunState, backend: Backend, host: Host) -> Lock:
        lock = _build(run_state, backend, self.ticket)
        try:
            with self._copying:
                if not self._is_discarded:
                    lay_out(self.folder, lock)
                    offer_kernels(run_state.farm, run_state.run, self.ticket.spec, lock, host, self.folder)
        except OSError as error:
            require_space(run_state.farm.config.home, run_state.run.id, error)
            raise
        self.changed_at = time.monotonic()
        return lock


def _build(run_state: RunState, backend: Backend, ticket: Ticket) -> Lock:
    given = ticket.job.lock
    lines: list[str] = []

    def record(line: str) -> None:
        lines.append(line)
        run_state.activity[ticket.job.id] = line

    try:
        lock = backend.prepare(ticket.spec, given, record)
    finally:
        if lines and not run_state.over.is_set():
            log = attempts.pack(ArtifactKind.LOG, "build.log", "\n".join([*lines, ""]).encode(errors="replace"))
            with run_state.farm.database.write() as connection:
                attempts.add_artifacts(connection, ticket.job.id, 0, [log])
    with run_state.farm.database.write() as connection:
        # A build that was left behind may end after another host has started the job.
        if not jobs.lock_of(connection, ticket.job.id):
            store_lock(connection, ticket.job.id, lock)
            ticket.job.lock = lock
    # Where that build resolved the job first, the other shards may be running on its lock.
    is_second = ticket.spec.shards > 1 and not given and ticket.job.lock not in (None, lock)
    return _build(run_state, backend, ticket) if is_second else lock


def store_lock(connection: Connection, job_id: int, lock: Lock) -> None:
    jobs.set_lock(connection, job_id, lock)
    notes = dict.fromkeys([*jobs.get_job(connection, job_id).notes, *lock.notes])
    jobs.update_job(connection, job_id, notes=list(notes))


class Preparer:
    """Holds what the host could start now, and one job more for each kind of device, or two if the first shares.

    Preparing reserves nothing: a host that falls idle prepares a job that is ready on a busy one, and starts it.
    """

    def __init__(self, run_state: RunState, host_state: HostState) -> None:
        self._run_state, self._host_state = run_state, host_state
        self._backend = run_state.farm.fleet.backend(host_state.backend, host_state.name)
        self._preparations: dict[Ticket, Preparation] = {}

    @property
    def is_idle(self) -> bool:
        """Nothing is left to prepare or to start."""
        return not self._preparations and not self._run_state.backlog.tickets()

    def fill(self, host: Host, load: Load) -> None:
        with self._run_state.backlog.lock:
            while self._building() < BUILDS_AT_ONCE and (ticket := self._next(host, load)):
                ticket.prepared_on |= {self._host_state.name}
                self._preparations[ticket] = Preparation(self._run_state, self._backend, ticket, host)
                self._preparations[ticket].lock.add_done_callback(lambda _: self._host_state.wake.set())

    def ready(self, host: Host, load: Load) -> list[Preparation]:
        """The most urgent first. One that has just become ready leaves room for those before it that aren't yet."""
        ready, is_behind = [], False
        for ticket in sorted(self._preparations, key=self._urgency, reverse=True):
            preparation, larger = self._preparations[ticket], load.with_job(ticket.spec, host)
            if ticket not in self._run_state.backlog or not self._run_state.may_take(self._host_state, ticket):
                self.drop(ticket)
                continue
            if not preparation.lock.done():
                is_behind = True
            elif error := preparation.lock.exception():
                self.drop(ticket)
                self._settle_failure(ticket, error)
                continue
            elif larger or not (is_behind and _is_recent(preparation)):
                ready.append(preparation)
            load = larger or load
        return ready

    def drop(self, ticket: Ticket) -> None:
        self._preparations[ticket].discard()
        self.hand_over(ticket)

    def hand_over(self, ticket: Ticket) -> None:
        """Its folder is now the caller's."""
        del self._preparations[ticket]
        with self._run_state.backlog.lock:
            ticket.prepared_on -= {self._host_state.name}

    def clear(self) -> None:
        preparations = list(self._preparations.values())
        for preparation in preparations:
            self.drop(preparation.ticket)
        # A copy that went on until the process exits would put back the folder that the run's end has removed.
        for preparation in preparations:
            preparation.wait_for_copying()

    def _building(self) -> int:
        return sum(not preparation.lock.done() for preparation in self._preparations.values())

    def _next(self, host: Host, load: Load) -> Ticket | None:
        waiting: dict[str | None, list[Share | None]] = defaultdict(list)
        for held, preparation in self._preparations.items():
            if larger := load.with_job(held.spec, host):
                load = larger
            # A slow build may not be ready when a GPU is, so it doesn't count as the one job more.
            elif preparation.lock.done() or _is_recent(preparation):
                waiting[held.spec.environment.device].append(share_of(held.spec, host))

        tickets = self._run_state.backlog.tickets()
        # A job is resolved once, so that all its shards, on all hosts, build the same thing.
        resolving = {ticket.job for ticket in tickets if ticket.prepared_on and not ticket.job.lock}

        def is_wanted(ticket: Ticket) -> bool:
            if (
                ticket in self._preparations
                or ticket.job in resolving
                or not self._run_state.may_take(self._host_state, ticket)
                or self._yields(ticket)
            ):
                return False
            if ticket.prepared_on:
                return bool(load.with_job(ticket.spec, host))
            return is_worth_preparing(share_of(ticket.spec, host), waiting[ticket.spec.environment.device])

        def rank(ticket: Ticket) -> tuple[bool, tuple[float, float]]:
            return not ticket.prepared_on, self._urgency(ticket)

        return next(filter(is_wanted, sorted(tickets, key=rank, reverse=True)), None)

    def _urgency(self, ticket: Ticket) -> tuple[float, float]:
        return urgency(ticket.job.expected_seconds, self._host_state.name, ticket.job.holders), ticket.job.guess

    def _yields(self, ticket: Ticket) -> bool:
        if self._host_state.name in ticket.job.holders or time.monotonic() > self._run_state.began + HEAD_START_SECONDS:
            return False
        return any(
            it.name in ticket.job.holders and it.is_trusted_with(ticket) for it in self._run_state.hosts_for(ticket)
        )

    def _settle_failure(self, ticket: Ticket, error: BaseException) -> None:
        name = self._host_state.name
        if isinstance(error, StoreError | DiskFull):
            raise error
        if isinstance(error, HostLost):
            ticket.losses[name] += 1
            if ticket.losses[name] >= MAX_ATTEMPTS:
                ticket.refusals[name] = str(error)
            raise error
        why = str(error) if isinstance(error, FarmError | OSError) else f"Its preparation failed: {error!r}"
        if is_out_of_space(error):
            self._run_state.record_failure(self._host_state, why)
        if is_out_of_space(error) or ticket.prepared_on:
            ticket.refusals[name] = why
        elif ticket.job.lock:
            self._run_state.give_up(ticket, why)
        else:
            for waiting in self._run_state.backlog.tickets():
                if waiting.job is ticket.job:
                    self._run_state.give_up(waiting, why)


def _is_recent(preparation: Preparation) -> bool:
    return time.monotonic() < preparation.changed_at + QUICK_SECONDS
