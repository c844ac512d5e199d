"""Split collection: each worker imports only some of the test files, and starts as soon as it has its own."""

from __future__ import annotations

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_cuda_farm.journal import (
    RecordWriter,
)
from pytest_cuda_farm.nodeids import file_of

from ..events import (
    WorkerDismissed,
    ids_file,
)
from .durations import LEAST_SECONDS, SLOW_SECONDS, UNKNOWN_SECONDS, Grouping, seconds_by_group, spread

_PIECES_PER_WORKER = 12
"""Smaller pieces leave more ways to even out the load, and cost more imports."""
_LEAST_PIECE_SECONDS = 1.0
"""Each worker of a file also sets up its fixtures, which may create a context."""


def files_left_to_others(durations: dict[str, float], workers: int, group_of: Grouping) -> list[set[str]]:
    """For each worker, the files that it passes over. A file without history is in no set, and none is in all."""
    seconds: dict[str, list[float]] = defaultdict(list)
    for group, duration in seconds_by_group(durations, group_of).items():
        seconds[file_of(group)].append(duration)
    largest_piece = max(sum(map(sum, seconds.values())) / workers / _PIECES_PER_WORKER, _LEAST_PIECE_SECONDS)
    loads = [0.0] * workers
    passed_over = [set(seconds) for _ in loads]
    for file, taken in sorted(seconds.items(), key=lambda entry: -sum(entry[1])):
        pieces = min(ceil(sum(taken) / largest_piece), len(taken), workers)
        for worker in sorted(range(workers), key=loads.__getitem__)[:pieces]:
            loads[worker] += sum(taken) / pieces
            passed_over[worker].remove(file)
    return passed_over


class _Group(NamedTuple):
    tests: list[str]
    seconds: float


@dataclass
class _File:
    waiting: deque[_Group]
    """Slow groups first, the slowest leading; then the others in pytest's order."""
    seconds: float
    importers: int
    """How many workers are to collect it. Some may not have yet."""
    workers: set[str] = field(default_factory=set)


class PendingTests:
    """The tests that no worker has been given yet, where each worker can run only those that it collected."""

    def __init__(self, durations: dict[str, float], workers: int, group_of: Grouping) -> None:
        self.passed_over = files_left_to_others(durations, workers, group_of)
        self._durations = durations
        self._group_of = group_of
        self._share = sum(durations.values()) / workers
        self._files: dict[str, _File] = {}
        self._started: set[str] = set()

    def seconds(self, test: str) -> float:
        return max(self._durations.get(test, UNKNOWN_SECONDS), LEAST_SECONDS)

    def add(self, worker: str, tests: Iterable[str]) -> None:
        """The first worker to collect a file says what it holds. Another shares it only if it found all of that."""
        found: dict[str, list[str]] = {}
        for test in tests:
            found.setdefault(file_of(test), []).append(test)
        # A test keeps its first estimate, since a worker's load is counted up and down by it.
        new = (test for name, own in found.items() if name not in self._files for test in own)
        self._durations = spread(self._durations, new)
        for name, own in found.items():
            if name not in self._files:
                importers = sum(name not in files for files in self.passed_over)
                self._files[name] = _File(self._groups(own), sum(map(self.seconds, own)), importers)
            if set(own).issuperset(test for group in self._files[name].waiting for test in group.tests):
                self._files[name].workers.add(worker)

    def take(self, worker: str) -> list[str]:
        """One slow group, or a run of quick neighbours. Empty if nothing is left that this worker can run."""
        own = [file for file in self._files.values() if file.waiting and worker in file.workers]
        if not own:
            return []
        opening = None if worker in self._started else self._opening(own)
        self._started.add(worker)
        # What no one else can run comes next, so that the end is left to work that can be evened out.
        file = opening or max(own, key=lambda file: (file.importers == 1, file.seconds / file.importers))
        taken, seconds = [], 0.0
        while file.waiting and seconds < SLOW_SECONDS:
            group = file.waiting.popleft()
            taken += group.tests
            seconds += group.seconds
        file.seconds -= seconds
        return taken

    def _groups(self, tests: list[str]) -> deque[_Group]:
        members: dict[str, list[str]] = defaultdict(list)
        for test in tests:
            members[self._group_of(test)].append(test)
        groups = (_Group(own, sum(map(self.seconds, own))) for own in members.values())
        return deque(sorted(groups, key=lambda group: -group.seconds if group.seconds >= SLOW_SECONDS else 0))

    def _opening(self, own: list[_File]) -> _File | None:
        """A worker opens with its slowest group, if its share has room for that.

        The longest test then doesn't end alone. And a GPU suite's slow tests are those whose child processes create
        contexts, which the driver does one at a time: it has work from the start.
        """
        slowest = max(own, key=lambda file: file.waiting[0].seconds)
        alone = sum(file.seconds for file in own if file is not slowest and file.importers == 1)
        return slowest if alone + slowest.waiting[0].seconds <= self._share else None


@dataclass
class _Worker:
    node_ids: Sequence[str] = ()
    places: dict[str, int] = field(default_factory=dict)
    """Where each of its tests is in its collection."""
    sent: deque[str] = field(default_factory=deque)
    """Sent to it and not finished, in the order in which it runs them."""
    seconds: float = 0


class SplitScheduler:
    """Follows `xdist.scheduler.Scheduling`, less the methods for taking tests back, which nothing here calls for."""

    def __init__(self, session: pytest.Session, pending: PendingTests, folder: Path, events: RecordWriter) -> None:
        self._folder = folder
        self._events = events
        self._session = session
        self._still_collecting = len(pending.passed_over)
        self._pending = pending
        self._workers: dict[Any, _Worker] = {}
        self._collected: set[str] = set()

    @property
    def nodes(self) -> list[Any]:
        return list(self._workers)

    @property
    def collection_is_completed(self) -> bool:
        return not self._still_collecting

    @property
    def tests_finished(self) -> bool:
        return self.collection_is_completed and all(node.shutting_down for node in self._workers)

    @property
    def has_pending(self) -> bool:
        return any(worker.sent for worker in self._workers.values())

    def add_node(self, node: Any) -> None:
        self._workers[node] = _Worker()

    def add_node_collection(self, node: Any, collection: Sequence[str], group_names: object = None) -> None:
        tests: list[str] = json.loads(ids_file(self._folder, node.gateway.id).read_text(encoding="ascii"))
        self._workers[node] = _Worker(collection, {test: place for place, test in enumerate(tests)})
        self._still_collecting -= 1
        self._collected.update(tests)
        self._session.testscollected = len(self._collected)  # xdist has just set it to this worker's number
        self._pending.add(node.gateway.id, tests)
        self._top_up(node)

    def schedule(self) -> None:
        """xdist's signal that all have collected. By then each worker has its tests."""

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        worker = self._workers[node]
        worker.seconds -= self._pending.seconds(worker.sent.popleft())
        self._top_up(node)

    def remove_node(self, node: Any) -> str | None:
        """Gives the test that the worker died in. The runner starts a new pytest for the rest."""
        worker = self._workers.pop(node)
        # xdist would keep its process, and so its CUDA context, to the end. It waits for none if all are gone by then.
        if self._workers:
            self._events.write(WorkerDismissed(node.gateway.id))
            node.gateway.exit()
        return worker.node_ids[worker.places[worker.sent[0]]] if worker.sent else None

    def _top_up(self, node: Any) -> None:
        worker = self._workers[node]
        # A worker starts a test only once it knows the next, or that there is none.
        while not node.shutting_down and (len(worker.sent) < 2 or worker.seconds < SLOW_SECONDS):
            if tests := self._pending.take(node.gateway.id):
                worker.sent += tests
                worker.seconds += sum(map(self._pending.seconds, tests))
                with suppress(OSError):  # it has just died, which xdist is about to learn
                    node.send_runtest_some([worker.places[test] for test in tests])
            else:
                node.shutdown()
