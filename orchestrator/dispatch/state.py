"""What the threads of one run share: the jobs that wait, each host's standing, and what an attempt's end means."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from orchestrator.backends.protocol import Phase, State
from orchestrator.dispatch import health
from orchestrator.dispatch.context import Farm
from orchestrator.environments.toolkit.verification import broken_promises
from orchestrator.ingest.journal import Journal
from orchestrator.model.hosts import Host, Timing
from orchestrator.model.job import JobSpec, Lock, Status
from orchestrator.model.records import Run
from orchestrator.plan.placement import refusal
from orchestrator.store import attempts, hosts, jobs
from orchestrator.store.database import Connection

MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class Ending:
    status: Status
    """`queued` where the tests without an outcome get another attempt."""
    detail: str


def ending_of(spec: JobSpec, journal: Journal, state: State, *, may_retry: bool, stop: Ending | None = None) -> Ending:
    """`stop` is what the job becomes if it was cut short because the farm stopped it."""
    if journal.interrupted and stop:
        return stop
    if journal.interrupted and state.phase is Phase.LOST and may_retry:
        return Ending(Status.QUEUED, state.detail or "The attempt was lost")
    # An attempt that ended before its probe has no facts to be held to.
    unproven = broken_promises(spec, journal.facts) if journal.facts or not journal.account.problems else []
    problems = [*unproven, *journal.account.problems]
    if not problems:
        return Ending(Status.COMPLETE, "")
    return Ending(Status.INCOMPLETE, "; ".join(filter(None, [state.detail, *problems])))


def host_fault(spec: JobSpec, journal: Journal, state: State) -> str | None:
    """What counts against the host. Whatever the tests did never does."""
    if journal.interrupted and state.phase is Phase.LOST:
        return f"an attempt was lost: {state.detail}"
    if "gpus" in journal.facts and len(journal.facts["gpus"]) < spec.gpus and not journal.facts.get("simulator"):
        return "a job didn't see the GPUs that it was given"
    return None


@dataclass(eq=False)
class Ticket:
    job_id: int
    spec: JobSpec
    expected_seconds: float = 0
    holders: frozenset[str] = frozenset()
    """The hosts that ran it lately, and so should have its image."""
    lock: Lock | None = None
    timings: Sequence[Timing] = ()
    """Of its predecessors, newest first."""
    attempts: int = 0
    """Since the run began or was resumed."""
    staged_on: frozenset[str] = frozenset()
    """The hosts that prepare it or have it ready. The first with room starts it."""
    setbacks: Counter[str] = field(default_factory=Counter)
    """How often each host has lost it."""
    refusals: dict[str, str] = field(default_factory=dict)
    """The hosts that have turned out unable to take it, and why."""


class Backlog:
    """A ticket stays here while hosts prepare it. Whoever takes it out ends its job or puts it back."""

    def __init__(self) -> None:
        self._tickets: dict[int, Ticket] = {}
        self.lock = threading.RLock()
        """Also guards the tickets' `staged_on`."""

    def __contains__(self, ticket: Ticket) -> bool:
        return ticket.job_id in self._tickets

    def tickets(self) -> list[Ticket]:
        with self.lock:
            return list(self._tickets.values())

    def put(self, ticket: Ticket) -> None:
        with self.lock:
            self._tickets[ticket.job_id] = ticket

    def take(self, ticket: Ticket) -> bool:
        """False where another thread was first."""
        with self.lock:
            return self._tickets.pop(ticket.job_id, None) is not None


@dataclass(eq=False)
class HostState:
    """One host's standing in the run. Only its own thread changes it."""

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
        return refusal(ticket.spec, self.survey) if self.survey else None

    def is_trusted_with(self, ticket: Ticket) -> bool:
        return not (self.silence or self.set_aside or ticket.setbacks[self.name] or self.refusal(ticket))


@dataclass
class RunState:
    farm: Farm
    run: Run
    backlog: Backlog = field(default_factory=Backlog)
    posts: list[HostState] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)
    activity: dict[int, str] = field(default_factory=dict)
    """What each queued job is waiting for, by id."""
    over: threading.Event = field(default_factory=threading.Event)
    changed: threading.Event = field(default_factory=threading.Event)
    """Wakes the dispatcher when the run may have ended."""

    def posts_for(self, ticket: Ticket) -> list[HostState]:
        return [post for post in self.posts if post.serves(ticket)]

    def may_take(self, post: HostState, ticket: Ticket) -> bool:
        """A host that keeps failing, or that lost this job before, gets it only where no sound host could."""
        if not post.serves(ticket) or post.refusal(ticket):
            return False
        return post.is_trusted_with(ticket) or not any(it.is_trusted_with(ticket) for it in self.posts_for(ticket))

    def blame(self, post: HostState, why: str) -> None:
        post.failed_at = datetime.now(UTC)
        health.note_failure(self.farm, post.backend, post.name, why)

    def give_up(self, ticket: Ticket, why: str) -> None:
        if self.backlog.take(ticket):
            with self.farm.database.write() as connection:
                end_unstarted(connection, ticket.job_id, Ending(Status.INCOMPLETE, why))
            self.changed.set()

    def end(self) -> None:
        self.over.set()
        for post in self.posts:
            post.wake.set()


def end_unstarted(connection: Connection, job_id: int, ending: Ending) -> None:
    """Ends a queued job. One that was never attempted is `not-run`, not `incomplete`."""
    untouched = ending.status is Status.INCOMPLETE and not attempts.attempts_of(connection, job_id)
    jobs.update_job(connection, job_id, status=Status.NOT_RUN if untouched else ending.status, detail=ending.detail)
    hosts.leave_line(connection, job_id)
