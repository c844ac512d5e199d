"""An xdist scheduler for workers that collected different files. Each starts as soon as it has its own."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pytest

from .backlog import Backlog
from .balancing import SLOW_SECONDS
from .events import own_events
from .plan import ids_file


@dataclass
class _Worker:
    node_ids: Sequence[str] = ()
    places: dict[str, int] = field(default_factory=dict)
    """Where each of its tests is in its collection."""
    hand: deque[str] = field(default_factory=deque)
    """Sent to it and not finished, in the order in which it runs them."""
    seconds: float = 0


class Dealing:
    """Follows `xdist.scheduler.Scheduling`, less the methods for taking tests back, which nothing here calls for."""

    def __init__(self, session: pytest.Session, workers: int, durations: dict[str, float]) -> None:
        self._session = session
        self._still_collecting = workers
        self._backlog = Backlog(durations)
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
        return any(worker.hand for worker in self._workers.values())

    def add_node(self, node: Any) -> None:
        self._workers[node] = _Worker()

    def add_node_collection(self, node: Any, collection: Sequence[str], group_names: object = None) -> None:
        tests: list[str] = json.loads(ids_file(node.gateway.id).read_text(encoding="ascii"))
        self._workers[node] = _Worker(collection, {test: place for place, test in enumerate(tests)})
        self._still_collecting -= 1
        self._collected.update(tests)
        self._session.testscollected = len(self._collected)  # xdist has just set it to this worker's number
        self._backlog.add(node.gateway.id, tests)
        self._top_up(node)

    def schedule(self) -> None:
        """xdist's signal that all have collected. By then each worker has its tests."""

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        worker = self._workers[node]
        worker.seconds -= self._backlog.seconds(worker.hand.popleft())
        self._top_up(node)

    def remove_node(self, node: Any) -> str | None:
        """Gives the test that the worker died in. The runner starts a new pytest for the rest."""
        worker = self._workers.pop(node)
        # xdist would keep its process, and so its CUDA context, to the end. It waits for none if all are gone by then.
        if self._workers:
            own_events().emit("dismissed", worker=node.gateway.id)
            node.gateway.exit()
        return worker.node_ids[worker.places[worker.hand[0]]] if worker.hand else None

    def _top_up(self, node: Any) -> None:
        worker = self._workers[node]
        # A worker starts a test only once it knows the next, or that there is none.
        while not node.shutting_down and (len(worker.hand) < 2 or worker.seconds < SLOW_SECONDS):
            if tests := self._backlog.take(node.gateway.id):
                worker.hand += tests
                worker.seconds += sum(map(self._backlog.seconds, tests))
                with suppress(OSError):  # it has just died, which xdist is about to learn
                    node.send_runtest_some([worker.places[test] for test in tests])
            else:
                node.shutdown()
