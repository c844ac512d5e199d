"""The tests that no worker has been given yet, where each worker can run only those that it collected."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from .balancing import SLOW_SECONDS, UNKNOWN_SECONDS
from .ids import file_of
from .splitting import LEAST_SECONDS


@dataclass
class _File:
    waiting: deque[str]
    """Slow tests first, the slowest leading; then the others in pytest's order."""
    seconds: float
    workers: set[str] = field(default_factory=set)


class Backlog:
    def __init__(self, durations: dict[str, float]) -> None:
        self._durations = durations
        self._files: dict[str, _File] = {}

    def seconds(self, test: str) -> float:
        return max(self._durations.get(test, UNKNOWN_SECONDS), LEAST_SECONDS)

    def add(self, worker: str, tests: Iterable[str]) -> None:
        """The first worker to collect a file says what it holds. Another shares it only if it found all of that."""
        found: dict[str, list[str]] = {}
        for test in tests:
            found.setdefault(file_of(test), []).append(test)
        for name, own in found.items():
            if name not in self._files:
                own.sort(key=lambda test: -self.seconds(test) if self.seconds(test) >= SLOW_SECONDS else 0)
                self._files[name] = _File(deque(own), sum(map(self.seconds, own)))
            if set(own).issuperset(self._files[name].waiting):
                self._files[name].workers.add(worker)

    def take(self, worker: str) -> list[str]:
        """One slow test, or a run of quick neighbours. Empty if nothing is left that this worker can run."""
        own = [file for file in self._files.values() if file.waiting and worker in file.workers]
        if not own:
            return []
        # What no one else can run comes first, so that the end is left to work that can be evened out.
        file = max(own, key=lambda file: (len(file.workers) == 1, file.seconds / len(file.workers)))
        taken, seconds = [], 0.0
        while file.waiting and seconds < SLOW_SECONDS:
            taken.append(file.waiting.popleft())
            seconds += self.seconds(taken[-1])
        file.seconds -= seconds
        return taken
