"""The attempts of one run on one host: started, polled in one batch, and stored when they end."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.backends.protocol import Attempt, Phase, State
from orchestrator.backends.registry import BACKENDS
from orchestrator.dispatch import health
from orchestrator.dispatch.attempts.records import attempt_of, clear_attempt, move_in, settled_outcomes, store_attempt
from orchestrator.dispatch.disk import require_space
from orchestrator.dispatch.endings import CANCELLED, ending_of, host_fault
from orchestrator.dispatch.shards import change_shard
from orchestrator.dispatch.state import MAX_ATTEMPTS, HostState, RunState, Ticket
from orchestrator.ingest.journal import Journal, JournalReader
from orchestrator.model.errors import HostLost, Unavailable
from orchestrator.model.hosts import Host
from orchestrator.model.job import Lock, Status
from orchestrator.model.records import AttemptRecord
from orchestrator.model.results import Outcome
from orchestrator.store import attempts, jobs
from orchestrator.store.jobs import JobChanges

PROGRESS_SECONDS = 1


@dataclass(eq=False)
class _LiveAttempt:
    ticket: Ticket
    record: AttemptRecord
    attempt: Attempt
    reader: JournalReader
    earlier: dict[str, Outcome]
    """From the job's earlier attempts."""
    published: object = None
    start_error: str = ""

    def progress(self) -> JobChanges:
        """Of its whole job."""
        self.reader.advance()
        job = self.ticket.job
        job.outcomes[self.ticket.shard] = self.reader.outcomes | self.earlier
        counts, total = job.tally()
        return {"counts": counts} if self.reader.collected is None else {"counts": counts, "collected": total}


class AttemptPoller:
    def __init__(self, run_state: RunState, host_state: HostState) -> None:
        self._run_state, self._farm, self._host_state = run_state, run_state.farm, host_state
        self._backend = run_state.farm.fleet.backend(host_state.backend, host_state.name)
        self._live: list[_LiveAttempt] = []
        self._finished: list[tuple[_LiveAttempt, Journal, State]] = []
        """They ran to their end and have given up their GPUs, and wait to be stored."""
        self._progress_due = 0.0
        self.has_news = False
        """An attempt may have ended since the last poll."""

    @property
    def cores(self) -> int:
        return sum(live.record.cores for live in self._live)

    def adopt(self, ticket: Ticket, record: AttemptRecord) -> None:
        attempt = replace(attempt_of(self._farm, record), on_end=self._on_end)
        earlier = settled_outcomes(self._farm, record.job_id)
        self._live.append(_LiveAttempt(ticket, record, attempt, JournalReader(attempt.journal), earlier))

    def start(self, ticket: Ticket, record: AttemptRecord, host: Host, lock: Lock, laid_out: Path) -> None:
        # Adopted first: where the host is lost meanwhile, nobody knows whether the attempt began.
        self.adopt(ticket, record)
        live = self._live[-1]
        # The job's stored lock may by now be another shard's, rebuilt on that host's copy of the base image.
        live.attempt = replace(live.attempt, lock=lock)
        ticket.attempts += 1
        try:
            move_in(self._farm, record, live.attempt, laid_out, host)
            self._backend.start(live.attempt)
        except HostLost as error:
            live.start_error = f"It couldn't start on {host.name}: {error}"
            raise
        except (Unavailable, OSError) as error:
            require_space(self._farm.config.home, self._run_state.run.id, error)
            self._give_up(live, State(Phase.ENDED, f"It couldn't start: {error}"))
            clear_attempt(self._farm, record)

    def poll(self) -> None:
        self.has_news = False
        for live in [it for it in self._live if it.record.job_id in self._run_state.cancelled]:
            self._backend.stop(live.attempt)
            self._give_up(live, State(Phase.ENDED))
            clear_attempt(self._farm, live.record)
        if not self._live:
            return
        states = self._backend.poll([live.attempt for live in self._live])
        for live in list(self._live):
            if (state := states[live.attempt.name]).phase in (Phase.ENDED, Phase.LOST):
                self._end(live, state)
        if time.monotonic() >= self._progress_due:
            self._progress_due = time.monotonic() + PROGRESS_SECONDS
            self._publish_progress(states)

    def clear_finished(self) -> None:
        """Stores and removes the attempts that have ended. Called once the next jobs have started."""
        for name in self.store_finished():
            self._backend.remove(name)

    def store_finished(self) -> list[str]:
        """Returns the names of the attempts."""
        finished, self._finished = self._finished, []
        for live, journal, state in finished:
            self._store(live, journal, state)
        return [live.attempt.name for live, _, _ in finished]

    def lose_all(self, why: str) -> None:
        """Their GPUs stay leased until the host answers again."""
        for live in list(self._live):
            self._give_up(live, State(Phase.LOST, f"Host {self._host_state.name} was lost: {why}"))

    def _on_end(self) -> None:
        self.has_news = True
        self._host_state.wake.set()

    def _end(self, live: _LiveAttempt, state: State) -> None:
        # A journal that a full disk cut short isn't the job's or the host's fault.
        require_space(self._farm.config.home, self._run_state.run.id)
        if state.phase is Phase.LOST and live.start_error:
            state = State(Phase.LOST, live.start_error)
        self._live.remove(live)
        journal = live.reader.finish()
        if journal.interrupted:
            self._store(live, journal, state)
            self._judge_host(live, journal, state)
            clear_attempt(self._farm, live.record)
            return
        # It is dead and its journal is whole. After a kill, the next command stores it like any open attempt.
        self._finished.append((live, journal, state))
        self._judge_host(live, journal, state)
        with self._farm.database.write() as connection:
            attempts.release_gpus(connection, live.record.id)

    def _give_up(self, live: _LiveAttempt, state: State) -> None:
        self._live.remove(live)
        self._store(live, live.reader.finish(), state)

    def _publish_progress(self, states: dict[str, State]) -> None:
        current = {live: (live.progress(), states[live.attempt.name].detail) for live in self._live}
        if news := {live: progress for live, progress in current.items() if progress != live.published}:
            with self._farm.database.write() as connection:
                for live, (progress, detail) in news.items():
                    jobs.update_job(connection, live.record.job_id, **progress)
                    change_shard(connection, live.record.job_id, live.record.shard, detail=detail)
                    live.published = progress, detail

    def _store(self, live: _LiveAttempt, journal: Journal, state: State) -> None:
        ticket = live.ticket
        stop = CANCELLED if ticket.job.id in self._run_state.cancelled else None
        ending = ending_of(ticket.spec, journal, state, may_retry=ticket.attempts < MAX_ATTEMPTS, stop=stop)
        ticket.job.outcomes[ticket.shard] = live.reader.outcomes | live.earlier
        store_attempt(self._farm, live.record, live.attempt, journal, ending)
        if ending.status is Status.QUEUED:
            ticket.losses[self._host_state.name] += 1
            self._run_state.backlog.put(ticket)
        if not self._live:
            self._run_state.changed.set()

    def _judge_host(self, live: _LiveAttempt, journal: Journal, state: State) -> None:
        host_state = self._host_state
        # Pre-emption and failed nodes are normal on a cluster, and not its fault.
        fault = None if BACKENDS[host_state.backend].is_cluster else host_fault(live.ticket.spec, journal, state)
        if not fault:
            health.note_success(self._farm, host_state.backend, host_state.name)
        # One mishap counts once, however many attempts it took along.
        elif not host_state.failed_at or host_state.failed_at < live.record.started_at:
            self._run_state.record_failure(host_state, fault)
