"""One host's work on one run: prepare, lease, start and poll, and reconnect when it falls silent."""

import time
from datetime import UTC, datetime

from orchestrator.backends.registry import BACKENDS
from orchestrator.dispatch import health
from orchestrator.dispatch.attempts.polling import AttemptPoller
from orchestrator.dispatch.attempts.records import clear_leftovers, free_lost_gpus
from orchestrator.dispatch.queue.leases import Leaser, load_of
from orchestrator.dispatch.queue.preparation import Preparer
from orchestrator.dispatch.state import HostState, RunState
from orchestrator.model.errors import HostLost
from orchestrator.model.hosts import Host
from orchestrator.plan.load import Load
from orchestrator.plan.placement import free_gpus
from orchestrator.store import hosts

SECONDS_BEFORE_RECONNECTING = (1, 2, 4, 8, 15)
TICK_SECONDS = 0.1
LOST_GPU_SECONDS = 5


class HostLoop:
    """Runs in a thread of its own, so that a slow or lost host holds up no other.

    It returns when the run is over, and leaves the attempts that are still running to its caller.
    """

    def __init__(self, run_state: RunState, host_state: HostState) -> None:
        self.host_state, self.poller = host_state, AttemptPoller(run_state, host_state)
        self.is_at_work = False
        """False while it only tries to reach the host, and has nothing to store."""
        self._run_state, self._farm = run_state, run_state.farm
        self._traits = BACKENDS[host_state.backend]
        self._preparer, self._leaser = Preparer(run_state, host_state), Leaser(run_state, host_state)
        self._failed_tries = 0
        self._silent_since = 0.0
        self._stuck_since: float | None = None
        self._poll_due = self._lost_gpus_due = 0.0

    def run(self) -> None:
        try:
            self._work_and_reconnect()
        finally:
            self._preparer.clear()

    def _work_and_reconnect(self) -> None:
        while True:
            last_try = self._run_state.over.is_set()
            try:
                return self._work(self._connect())
            except HostLost as error:
                if last_try:
                    return None
                self._lose_contact(str(error))
            finally:
                self.is_at_work = False
            delays = SECONDS_BEFORE_RECONNECTING
            self._run_state.over.wait(delays[min(self._failed_tries, len(delays)) - 1])

    def _connect(self) -> Host:
        host_state = self.host_state
        self._read_record()
        host_state.survey = self._farm.fleet.survey(host_state.backend, host_state.name, afresh=self._failed_tries > 0)
        clear_leftovers(self._farm, host_state.backend, host_state.name)
        return host_state.survey

    def _work(self, host: Host) -> None:
        self.is_at_work, self._poll_due = True, 0
        while not self._run_state.over.is_set():
            self.host_state.wake.clear()
            if self.poller.has_news or time.monotonic() >= self._poll_due:
                self.poller.poll()
                self._poll_due = time.monotonic() + self._traits.poll_seconds
            self._failed_tries, self.host_state.silence = 0, None
            self._read_record()
            self._start_ready(host)
            self.poller.clear_finished()
            if not self._preparer.is_idle:
                self._preparer.fill(host, self._load(host))
            self._free_lost_gpus(host)
            self.host_state.wake.wait(min(TICK_SECONDS, self._traits.poll_seconds))

    def _read_record(self) -> None:
        host_state = self.host_state
        with self._farm.database.read() as connection:
            record = hosts.get_host(connection, host_state.backend, host_state.name)
        host_state.set_aside = record.is_set_aside(datetime.now(UTC))
        host_state.closed = health.drained_reason(record) or (host_state.silence if self._is_past_patience() else None)

    def _is_past_patience(self) -> bool:
        return time.monotonic() - self._silent_since >= self._traits.patience_seconds

    def _load(self, host: Host) -> Load:
        with self._farm.database.read() as connection:
            return load_of(connection, host, self.poller.cores)

    def _start_ready(self, host: Host) -> None:
        ready = [] if self._preparer.is_idle else self._preparer.ready(host, self._load(host))
        self._leaser.keep_order([preparation.ticket for preparation in ready], host)
        for preparation in ready:
            if self._run_state.over.is_set():
                return
            ticket, lock = preparation.ticket, preparation.lock.result()
            if record := self._leaser.claim(ticket, lock, host, self.poller.cores):
                self._preparer.hand_over(ticket)
                self.poller.start(ticket, record, host, lock, preparation.folder)
                self.host_state.wake.set()

    def _free_lost_gpus(self, host: Host) -> None:
        """A lease that another run's lost attempt holds would otherwise be waited for without end."""
        now = time.monotonic()
        if not self._leaser.waiting or now < self._lost_gpus_due:
            return
        self._lost_gpus_due = now + LOST_GPU_SECONDS
        stuck = free_lost_gpus(self._farm, host)
        self._stuck_since = (self._stuck_since or now) if stuck else None
        if self._stuck_since and now - self._stuck_since >= self._traits.patience_seconds:
            for ticket in self._leaser.waiting:
                if free_gpus(ticket.spec, host, stuck) is None:
                    ticket.refusals[self.host_state.name] = "; ".join(dict.fromkeys(stuck.values()))

    def _lose_contact(self, why: str) -> None:
        host_state = self.host_state
        if not self._failed_tries:
            self._silent_since = time.monotonic()
        self._failed_tries += 1
        host_state.silence, self.is_at_work = why, True
        if self._run_state.over.is_set():
            return
        self.poller.store_finished()
        if self._failed_tries == 1:
            self._run_state.record_failure(host_state, why)
        self._preparer.clear()
        self._leaser.keep_only(())
        # One refused call doesn't cost the host's other jobs. A cluster's jobs run on while it can't be asked.
        if self._is_past_patience() or (self._failed_tries > 1 and not self._traits.is_cluster):
            self.poller.lose_all(why)
        self._read_record()
