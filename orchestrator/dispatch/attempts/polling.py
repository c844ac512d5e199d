"""The attempts of one run on one host: started, polled in one batch, and stored when they end."""

import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.backends.protocol import Attempt, Phase, State
from orchestrator.dispatch import health
from orchestrator.dispatch.attempts.records import attempt_of, clear_attempt, move_in, settled_counts, store_attempt
from orchestrator.dispatch.context import require_space
from orchestrator.dispatch.state import MAX_ATTEMPTS, HostState, RunState, Ticket, ending_of, host_fault
from orchestrator.ingest.journal import Journal, JournalReader
from orchestrator.model.errors import HostLost, Unavailable
from orchestrator.model.hosts import Host
from orchestrator.model.job import Status
from orchestrator.model.records import AttemptRecord
from orchestrator.model.results import Outcome
from orchestrator.store import attempts, jobs
from orchestrator.store.jobs import JobChanges

PROGRESS_SECONDS = 1


@dataclass(eq=False)
class _Watched:
    ticket: Ticket
    record: AttemptRecord
    attempt: Attempt
    reader: JournalReader
    earlier: Counter[Outcome]
    """From the job's earlier attempts."""
    published: JobChanges | None = None
    start_error: str = ""

    def progress(self, state: State) -> JobChanges:
        self.reader.advance()
        collected = self.reader.collected
        return {
            "counts": dict(self.earlier + Counter(self.reader.counts)),
            "collected": None if collected is None else collected + self.earlier.total(),
            "detail": state.detail,
        }


class Running:
    def __init__(self, shift: RunState, post: HostState) -> None:
        self._shift, self._farm, self._post = shift, shift.farm, post
        self._backend = shift.farm.fleet.backend(post.backend, post.name)
        self._watched: list[_Watched] = []
        self._finished: list[tuple[_Watched, Journal, State]] = []
        """They ran to their end and have given up their GPUs, and wait to be stored."""
        self._progress_due = 0.0
        self.has_news = False
        """An attempt may have ended since the last poll."""

    @property
    def cores(self) -> int:
        return sum(watched.record.cores for watched in self._watched)

    def adopt(self, ticket: Ticket, record: AttemptRecord) -> None:
        attempt = replace(attempt_of(self._farm, record), on_end=self._hear_of_end)
        earlier = settled_counts(self._farm, record.job_id)
        self._watched.append(_Watched(ticket, record, attempt, JournalReader(attempt.journal), earlier))

    def start(self, ticket: Ticket, record: AttemptRecord, host: Host, laid_out: Path) -> None:
        # Watched first: where the host is lost meanwhile, nobody knows whether the attempt began.
        self.adopt(ticket, record)
        watched = self._watched[-1]
        ticket.attempts += 1
        try:
            move_in(self._farm, record, watched.attempt, laid_out, host)
            self._backend.start(watched.attempt)
        except HostLost as error:
            watched.start_error = f"It couldn't start on {host.name}: {error}"
            raise
        except (Unavailable, OSError) as error:
            require_space(self._farm.config.home, self._shift.run.id, error)
            self._give_up(watched, State(Phase.ENDED, f"It couldn't start: {error}"))
            clear_attempt(self._farm, record)

    def poll(self) -> None:
        self.has_news = False
        if not self._watched:
            return
        states = self._backend.poll([watched.attempt for watched in self._watched])
        for watched in list(self._watched):
            if (state := states[watched.attempt.name]).phase in (Phase.ENDED, Phase.LOST):
                self._end(watched, state)
        if time.monotonic() >= self._progress_due:
            self._progress_due = time.monotonic() + PROGRESS_SECONDS
            self._publish_progress(states)

    def put_away(self) -> None:
        """What the next jobs didn't have to wait for."""
        for name in self.store_finished():
            self._backend.remove(name)

    def store_finished(self) -> list[str]:
        """Returns the names of the attempts."""
        finished, self._finished = self._finished, []
        for watched, journal, state in finished:
            self._store(watched, journal, state)
        return [watched.attempt.name for watched, _, _ in finished]

    def lose_all(self, why: str) -> None:
        """Their GPUs stay leased until the host answers again."""
        for watched in list(self._watched):
            self._give_up(watched, State(Phase.LOST, f"Host {self._post.name} was lost: {why}"))

    def _hear_of_end(self) -> None:
        self.has_news = True
        self._post.wake.set()

    def _end(self, watched: _Watched, state: State) -> None:
        # A journal that a full disk cut short isn't the job's or the host's fault.
        require_space(self._farm.config.home, self._shift.run.id)
        if state.phase is Phase.LOST and watched.start_error:
            state = State(Phase.LOST, watched.start_error)
        self._watched.remove(watched)
        journal = watched.reader.finish()
        if journal.interrupted:
            self._store(watched, journal, state)
            self._judge_host(watched, journal, state)
            clear_attempt(self._farm, watched.record)
            return
        # It is dead and its journal is whole. After a kill, the next command stores it like any open attempt.
        self._finished.append((watched, journal, state))
        self._judge_host(watched, journal, state)
        with self._farm.database.write() as connection:
            attempts.release_gpus(connection, watched.record.id)

    def _give_up(self, watched: _Watched, state: State) -> None:
        self._watched.remove(watched)
        self._store(watched, watched.reader.finish(), state)

    def _publish_progress(self, states: dict[str, State]) -> None:
        current = {watched: watched.progress(states[watched.attempt.name]) for watched in self._watched}
        if news := {watched: progress for watched, progress in current.items() if progress != watched.published}:
            with self._farm.database.write() as connection:
                for watched, progress in news.items():
                    jobs.update_job(connection, watched.record.job_id, **progress)
                    watched.published = progress

    def _store(self, watched: _Watched, journal: Journal, state: State) -> None:
        ticket = watched.ticket
        ending = ending_of(ticket.spec, journal, state, may_retry=ticket.attempts < MAX_ATTEMPTS)
        store_attempt(self._farm, watched.record, watched.attempt, journal, ending)
        if ending.status is Status.QUEUED:
            ticket.setbacks[self._post.name] += 1
            self._shift.backlog.put(ticket)
        if not self._watched:
            self._shift.changed.set()

    def _judge_host(self, watched: _Watched, journal: Journal, state: State) -> None:
        post = self._post
        # Pre-emption and failed nodes are a cluster's daily business.
        fault = None if self._backend.outlives_dispatcher else host_fault(watched.ticket.spec, journal, state)
        if not fault:
            health.note_success(self._farm, post.backend, post.name)
        # One mishap counts once, however many attempts it took along.
        elif not post.failed_at or post.failed_at < watched.record.started_at:
            self._shift.blame(post, fault)
