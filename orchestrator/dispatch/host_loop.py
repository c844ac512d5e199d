"""One host's work on one run: take jobs, prepare, lease, start, poll in a batch, store."""

import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from orchestrator.backends.engines import ENGINES
from orchestrator.backends.protocol import Attempt, Phase, State
from orchestrator.dispatch.attempts import attempt_of, clear_attempt, lay_out, store_attempt
from orchestrator.dispatch.backlog import Ticket
from orchestrator.dispatch.ending import ending_of
from orchestrator.dispatch.leftovers import clear_leftovers
from orchestrator.dispatch.preparation import prepare_in_background
from orchestrator.dispatch.shift import Shift
from orchestrator.ingest.journal import JournalReader
from orchestrator.model.errors import FarmError, HostLost, Unavailable
from orchestrator.model.host import Host
from orchestrator.model.job import Status
from orchestrator.model.records import AttemptRecord
from orchestrator.plan.placement import cores_needed, free_gpus, refusal, worker_count
from orchestrator.store import attempts, jobs

MAX_ATTEMPTS = 3
SECONDS_BEFORE_RECONNECTING = (1, 5, 15)
PROGRESS_SECONDS = 1
BUILDS_AT_ONCE = 2


@dataclass
class Running:
    ticket: Ticket
    record: AttemptRecord
    attempt: Attempt
    reader: JournalReader


class HostLoop:
    """Runs in a thread of its own, so that a slow or lost host holds up no other.

    Every ticket that it takes ends as a finished job or goes back to the backlog.
    """

    def __init__(self, shift: Shift, backend: str, name: str) -> None:
        self.backend_name, self.name = backend, name
        self.gone: str | None = None
        """Why the host was given up for this run."""
        self._shift, self._farm = shift, shift.farm
        self._backend = shift.farm.fleet.backend(backend, name)
        self._staged: list[tuple[Ticket, Future[None]]] = []
        self._running: list[Running] = []
        self._progress_due = 0.0

    def serves(self, ticket: Ticket) -> bool:
        return ticket.spec.backend == self.backend_name and self.name in (ticket.spec.hosts or [self.name])

    def adopt(self, ticket: Ticket, record: AttemptRecord) -> None:
        """Watch an attempt that is already on the host."""
        attempt = attempt_of(self._farm, record)
        self._running.append(Running(ticket, record, attempt, JournalReader(attempt.journal)))

    def run(self) -> None:
        delays = iter(SECONDS_BEFORE_RECONNECTING)
        afresh = False
        while True:
            try:
                return self._work(self._farm.fleet.survey(self.backend_name, self.name, afresh=afresh))
            except HostLost as error:
                delay, afresh = next(delays, None), True
                # A cluster's jobs run on while it can't be asked, so they are given up last.
                self._hand_back(str(error), running_too=delay is None or not self._backend.outlives_dispatcher)
                if delay is None or self._shift.over.wait(delay):
                    self._hand_back(str(error), running_too=True)
                    self.gone = str(error)
                    return None

    def _work(self, host: Host) -> None:
        clear_leftovers(self._farm, self.backend_name, self.name)
        while not self._shift.over.is_set():
            self._poll()
            self._take_jobs(host)
            self._start_prepared(host)
            self._shift.over.wait(ENGINES[self.backend_name].poll_seconds)
        for running in list(self._running):
            self._backend.stop(running.attempt)
            clear_attempt(self._farm, self._store(running, State(Phase.ENDED)))

    def _take_jobs(self, host: Host) -> None:
        while self._has_room() and (ticket := self._shift.backlog.take(partial(self._suits, host))):
            say = partial(self._shift.activity.__setitem__, ticket.job_id)
            self._staged.append((ticket, prepare_in_background(self._farm, self._backend, ticket, say)))

    def _has_room(self) -> bool:
        return sum(not preparation.done() for _, preparation in self._staged) < BUILDS_AT_ONCE

    def _suits(self, host: Host, ticket: Ticket) -> bool:
        if not self.serves(ticket):
            return False
        if reason := refusal(ticket.spec, host):
            ticket.refusals[self.name] = reason
            return False
        # One job of each kind is kept ready; more would be withheld from hosts that come free sooner.
        return host.schedules or all(bool(ticket.spec.gpus) != bool(staged.spec.gpus) for staged, _ in self._staged)

    def _start_prepared(self, host: Host) -> None:
        for entry in [entry for entry in self._staged if entry[1].done()]:
            ticket, preparation = entry
            try:
                preparation.result()
            except HostLost:
                raise
            except (FarmError, OSError) as error:
                self._staged.remove(entry)
                self._shift.give_up(ticket, str(error))
                continue
            if record := self._claim(ticket, host):
                self._staged.remove(entry)
                self._start(ticket, record, host)

    def _claim(self, ticket: Ticket, host: Host) -> AttemptRecord | None:
        cores = cores_needed(ticket.spec, host)
        if not host.schedules and cores + sum(running.record.cores for running in self._running) > host.cores:
            self._shift.activity[ticket.job_id] = "waiting for cores"
            return None
        with self._farm.database.write() as connection:
            gpus = free_gpus(ticket.spec, host, attempts.leased_gpus(connection))
            if gpus is None:
                self._shift.activity[ticket.job_id] = "waiting for a GPU"
                return None
            jobs.update_job(connection, ticket.job_id, status=Status.RUNNING, detail="")
            return attempts.add_attempt(connection, ticket.job_id, self.backend_name, self.name, gpus, cores)

    def _start(self, ticket: Ticket, record: AttemptRecord, host: Host) -> None:
        ticket.attempts += 1
        self.adopt(ticket, record)
        running = self._running[-1]
        try:
            lay_out(self._farm, record, running.attempt, worker_count(ticket.spec, host))
            self._backend.start(running.attempt)
        except HostLost:
            raise
        except (Unavailable, OSError) as error:
            clear_attempt(self._farm, self._store(running, State(Phase.ENDED, f"It couldn't start: {error}")))

    def _poll(self) -> None:
        if not self._running:
            return
        states = self._backend.poll([running.attempt for running in self._running])
        for running in list(self._running):
            if (state := states[running.attempt.name]).phase in (Phase.ENDED, Phase.LOST):
                clear_attempt(self._farm, self._store(running, state))
        if self._running and time.monotonic() >= self._progress_due:
            self._progress_due = time.monotonic() + PROGRESS_SECONDS
            self._publish_progress(states)

    def _publish_progress(self, states: dict[str, State]) -> None:
        for running in self._running:
            running.reader.advance()
        with self._farm.database.write() as connection:
            for running in self._running:
                progress = running.reader
                detail = states[running.attempt.name].detail
                jobs.update_job(
                    connection,
                    running.record.job_id,
                    counts=progress.counts,
                    collected=progress.collected,
                    detail=detail,
                )

    def _store(self, running: Running, state: State) -> AttemptRecord:
        ticket, journal = running.ticket, running.reader.finish()
        may_retry = ticket.attempts < MAX_ATTEMPTS
        ending = ending_of(ticket.spec, journal, state, may_retry=may_retry, stop=self._shift.stop)
        store_attempt(self._farm, running.record, running.attempt, journal, ending)
        self._running.remove(running)
        if ending.status is Status.QUEUED:
            self._shift.backlog.put(ticket)
        self._shift.changed.set()
        return running.record

    def _hand_back(self, why: str, *, running_too: bool) -> None:
        for ticket, _ in self._staged:
            self._shift.backlog.put(ticket)
        self._staged.clear()
        for running in list(self._running) if running_too else []:
            record = self._store(running, State(Phase.LOST, f"Host {self.name} was lost: {why}"))
            with suppress(HostLost):
                clear_attempt(self._farm, record)
