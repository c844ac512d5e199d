"""The jobs of one run that no host has taken yet, shared by the threads of its hosts."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from orchestrator.model.job import JobSpec


@dataclass
class Ticket:
    job_id: int
    spec: JobSpec
    expected_seconds: float = 0
    attempts: int = 0
    """Since the run began or was resumed."""
    refusals: dict[str, str] = field(default_factory=dict)
    """The hosts that will never take it, and why."""


class Backlog:
    """Hands out the longest jobs first, so that none of them is left to run alone at the end."""

    def __init__(self, tickets: Iterable[Ticket]) -> None:
        self._tickets = list(tickets)
        self._lock = threading.Lock()

    def put(self, ticket: Ticket) -> None:
        with self._lock:
            self._tickets.append(ticket)

    def take(self, suits: Callable[[Ticket], bool]) -> Ticket | None:
        with self._lock:
            ticket = max(filter(suits, self._tickets), key=lambda each: each.expected_seconds, default=None)
            self._tickets = [each for each in self._tickets if each is not ticket]
            return ticket
