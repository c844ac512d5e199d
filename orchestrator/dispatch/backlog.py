"""The jobs of one run that wait to be started, shared by the threads of its hosts."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.model.fleet import Timing
from orchestrator.model.job import JobSpec
from orchestrator.model.lock import Lock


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
