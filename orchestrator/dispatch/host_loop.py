"""One host's work on one run: prepare, lease, start and poll, and reconnect when it falls silent."""

import time
from datetime import UTC, datetime

from orchestrator.backends.registry import BACKENDS
from orchestrator.dispatch import health
from orchestrator.dispatch.attempts.polling import Running
from orchestrator.dispatch.attempts.records import clear_leftovers, free_lost_gpus
from orchestrator.dispatch.queue.leases import Leaser
from orchestrator.dispatch.queue.preparation import Stage
from orchestrator.dispatch.state import HostState, RunState
from orchestrator.model.errors import HostLost
from orchestrator.model.hosts import Host
from orchestrator.plan.placement import free_gpus
from orchestrator.plan.scheduling import Load
from orchestrator.store import attempts, hosts

SECONDS_BEFORE_RECONNECTING = (1, 2, 4, 8, 15)
TICK_SECONDS = 0.1
LOST_GPU_SECONDS = 5


class HostLoop:
    """Runs in a thread of its own, so that a slow or lost host holds up no other.

    It returns when the shift is over, and leaves the attempts that are still running to its caller.
    """

    def __init__(self, shift: RunState, post: HostState) -> None:
        self.post, self.running = post, Running(shift, post)
        self.is_at_work = False
        """False while it only tries to reach the host, and has nothing to store."""
        self._shift, self._farm = shift, shift.farm
        self._engine = BACKENDS[post.backend]
        self._stage, self._leaser = Stage(shift, post), Leaser(shift, post.name)
        self._failed_tries = 0
        self._silent_since = 0.0
        self._stuck_since: float | None = None
        self._poll_due = self._lost_gpus_due = 0.0

    def run(self) -> None:
        try:
            self._keep_in_touch()
        finally:
            self._stage.clear()

    def _keep_in_touch(self) -> None:
        while True:
            last_try = self._shift.over.is_set()
            try:
                return self._work(self._connect())
            except HostLost as error:
                if last_try:
                    return None
                self._fall_silent(str(error))
            finally:
                self.is_at_work = False
            delays = SECONDS_BEFORE_RECONNECTING
            self._shift.over.wait(delays[min(self._failed_tries, len(delays)) - 1])

    def _connect(self) -> Host:
        post = self.post
        self._read_standing()
        post.survey = self._farm.fleet.survey(post.backend, post.name, afresh=self._failed_tries > 0)
        clear_leftovers(self._farm, post.backend, post.name)
        return post.survey

    def _work(self, host: Host) -> None:
        self.is_at_work, self._poll_due = True, 0
        while not self._shift.over.is_set():
            self.post.wake.clear()
            if self.running.has_news or time.monotonic() >= self._poll_due:
                self.running.poll()
                self._poll_due = time.monotonic() + self._engine.poll_seconds
            self._failed_tries, self.post.silence = 0, None
            self._read_standing()
            self._start_ready(host)
            self.running.put_away()
            self._stage.fill(host, self._load())
            self._free_lost_gpus(host)
            self.post.wake.wait(min(TICK_SECONDS, self._engine.poll_seconds))

    def _read_standing(self) -> None:
        post = self.post
        with self._farm.database.read() as connection:
            record = hosts.get_host(connection, post.backend, post.name)
        post.set_aside = record.is_set_aside(datetime.now(UTC))
        post.closed = health.drained_reason(record) or (post.silence if self._is_past_patience() else None)

    def _is_past_patience(self) -> bool:
        return time.monotonic() - self._silent_since >= self._engine.patience_seconds

    def _load(self) -> Load:
        with self._farm.database.read() as connection:
            return Load(frozenset(attempts.leased_gpus(connection)), self.running.cores)

    def _start_ready(self, host: Host) -> None:
        ready = self._stage.ready(host, self._load())
        self._leaser.keep_order([preparation.ticket for preparation in ready])
        for preparation in ready:
            if self._shift.over.is_set():
                return
            ticket, lock = preparation.ticket, preparation.lock.result()
            if record := self._leaser.claim(ticket, lock, host, host.cores - self.running.cores):
                self._stage.hand_over(ticket)
                self.running.start(ticket, record, host, preparation.folder)
                self.post.wake.set()

    def _free_lost_gpus(self, host: Host) -> None:
        """A lease that another run's lost attempt holds would otherwise be waited for without end."""
        now = time.monotonic()
        if not self._leaser.waiting or now < self._lost_gpus_due:
            return
        self._lost_gpus_due = now + LOST_GPU_SECONDS
        stuck = free_lost_gpus(self._farm, host)
        self._stuck_since = (self._stuck_since or now) if stuck else None
        if self._stuck_since and now - self._stuck_since >= self._engine.patience_seconds:
            for ticket in self._leaser.waiting:
                if free_gpus(ticket.spec, host, stuck) is None:
                    ticket.refusals[self.post.name] = "; ".join(dict.fromkeys(stuck.values()))

    def _fall_silent(self, why: str) -> None:
        post = self.post
        if not self._failed_tries:
            self._silent_since = time.monotonic()
        self._failed_tries += 1
        post.silence, self.is_at_work = why, True
        if self._shift.over.is_set():
            return
        self.running.store_finished()
        if self._failed_tries == 1:
            self._shift.blame(post, why)
        self._stage.clear()
        self._leaser.keep_only(())
        # One refused call doesn't cost the host's other jobs. A cluster's run on while it can't be asked.
        outlive = self._farm.fleet.backend(post.backend, post.name).outlives_dispatcher
        if self._is_past_patience() or (self._failed_tries > 1 and not outlive):
            self.running.lose_all(why)
        self._read_standing()
