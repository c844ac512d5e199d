"""What the threads of one run share: the shards that wait, and the state of each host."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

from orchestrator.dispatch import health
from orchestrator.dispatch.endings import Ending, end_unstarted
from orchestrator.dispatch.farm import Farm
from orchestrator.model.hosts import Host
from orchestrator.model.job import JobSpec, Lock, Status
from orchestrator.model.records import Run
from orchestrator.model.results import Outcome
from orchestrator.plan.placement import refusal

MAX_ATTEMPTS = 3


@dataclass(eq=False)
class JobState:
    """What the tickets of one job share."""

    id: int
    spec: JobSpec
    expected_seconds: float = 0
    """Of one shard."""
    holders: frozenset[str] = frozenset()
    """The hosts that ran it lately, and so should have its image."""
    lock: Lock | None = None
    driver: str | None = None
    """Where it has several shards: that of the first to start, which the others must have too."""
    guess: float = 0
    """Its length by the suite's own durations. It orders jobs that count as equally long, as on a first run."""
    outcomes: dict[int, dict[str, Outcome]] = field(default_factory=dict)
    """What each shard's latest attempt knows so far."""

    def tally(self) -> tuple[dict[Outcome, int], int]:
        """The outcomes so far, and how many there will be. Several shards may report the same module."""
        known = list(self.outcomes.values())
        settled = {test: it for outcomes in known for test, it in outcomes.items() if it is not Outcome.NOT_RUN}
        return dict(Counter(settled.values())), len(set().union(*known))


@dataclass(eq=False)
class Ticket:
    """A shard that is queued or running, with what scheduling knows of it."""

    job: JobState
    shard: int = 1
    attempts: int = 0
    """Since the run began or was resumed."""
    prepared_on: frozenset[str] = frozenset()
    """The hosts that prepare it or have it ready. The first with room starts it."""
    losses: Counter[str] = field(default_factory=Counter)
    """How often each host has lost it."""
    refusals: dict[str, str] = field(default_factory=dict)
    """The hosts that have turned out unable to take it, and why."""

    @property
    def spec(self) -> JobSpec:
        return self.job.spec


class Backlog:
    """A ticket stays here while hosts prepare it. Whoever takes it out ends its shard or puts it back."""

    def __init__(self) -> None:
        self._tickets: dict[Ticket, None] = {}
        self.lock = threading.RLock()
        """Also guards the tickets' `prepared_on`."""

    def __contains__(self, ticket: Ticket) -> bool:
        return ticket in self._tickets

    def tickets(self) -> list[Ticket]:
        with self.lock:
            return list(self._tickets)

    def put(self, ticket: Ticket) -> None:
        with self.lock:
            self._tickets[ticket] = None

    def take(self, ticket: Ticket) -> bool:
        """False where another thread was first."""
        with self.lock:
            is_there = ticket in self._tickets
            self._tickets.pop(ticket, None)
            return is_there


@dataclass(eq=False)
class HostState:
    """One host's state in the run. Only its own thread changes it."""

    backend: str
    name: str
    survey: Host | None = None
    silence: str | None = None
    """Why it doesn't answer just now."""
    set_aside: bool = False
    closed: str | None = None
    """Why no job should wait for it."""
    failed_at: datetime | None = None
    wake: threading.Event = field(default_factory=threading.Event)

    def serves(self, ticket: Ticket) -> bool:
        return ticket.spec.backend == self.backend and self.name in (ticket.spec.hosts or [self.name])

    def refusal(self, ticket: Ticket) -> str | None:
        if reason := self.closed or ticket.refusals.get(self.name):
            return reason
        if not self.survey:
            return None
        own, wanted = self.survey.driver, ticket.job.driver
        if wanted and own and own != wanted and not self.survey.is_cluster:
            return f"the job's first shard ran on driver {wanted}, and it has {own}"
        return refusal(ticket.spec, self.survey)

    def is_trusted_with(self, ticket: Ticket) -> bool:
        return not (self.silence or self.set_aside or ticket.losses[self.name] or self.refusal(ticket))


@dataclass
class RunState:
    farm: Farm
    run: Run
    backlog: Backlog = field(default_factory=Backlog)
    hosts: list[HostState] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)
    activity: dict[int, str] = field(default_factory=dict)
    """What each queued job is waiting for, by id."""
    cancelled: frozenset[int] = frozenset()
    """The jobs that are to stop while the rest of the run goes on."""
    over: threading.Event = field(default_factory=threading.Event)
    changed: threading.Event = field(default_factory=threading.Event)
    """Wakes the dispatcher when the run may have ended."""

    def hosts_for(self, ticket: Ticket) -> list[HostState]:
        return [host_state for host_state in self.hosts if host_state.serves(ticket)]

    def may_take(self, host_state: HostState, ticket: Ticket) -> bool:
        """A host that keeps failing, or that lost this job before, gets it only where no sound host could."""
        if not host_state.serves(ticket) or host_state.refusal(ticket):
            return False
        return host_state.is_trusted_with(ticket) or not any(
            it.is_trusted_with(ticket) for it in self.hosts_for(ticket)
        )

    def record_failure(self, host_state: HostState, why: str) -> None:
        host_state.failed_at = datetime.now(UTC)
        health.note_failure(self.farm, host_state.backend, host_state.name, why)

    def give_up(self, ticket: Ticket, why: str, status: Status = Status.INCOMPLETE) -> None:
        if self.backlog.take(ticket):
            with self.farm.database.write() as connection:
                end_unstarted(connection, ticket.job.id, ticket.shard, Ending(status, why))
            self.changed.set()

    def end(self) -> None:
        self.over.set()
        for host_state in self.hosts:
            host_state.wake.set()
