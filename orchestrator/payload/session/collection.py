"""A job's hooks in collection: tells the runner what was found, and keeps only what this round is to run."""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_cuda_farm.journal import (
    ProblemRecord,
)
from pytest_cuda_farm.nodeids import collectors_over, file_of
from pytest_cuda_farm.record.causes import error_in
from pytest_cuda_farm.record.recorder import Recorder

from ..events import (
    CollectionEnded,
    Dying,
    Idle,
    NodeStarted,
    ids_file,
)
from ..scheduler.durations import GROUP_OF, balanced, grouping, longest_groups_first, spread
from ..scheduler.shards import own_tests
from .state import JobSession, LogMarker
from .targets import Targets, rewrite_share

Node = pytest.Item | pytest.Collector


class CollectionHooks:
    def __init__(
        self, job: JobSession, config: pytest.Config, recorder: Recorder, targets: Targets, marker: LogMarker | None
    ) -> None:
        plan = job.plan
        self._job = job
        self._id_of = job.id_of
        self._recorder = recorder
        self._marker = marker
        self._targets = targets
        self._events = job.events
        self._done = set(plan.done)
        self._fatal = set(plan.fatal_collectors)
        self._only = None if plan.only is None else set(plan.only)
        self._only_files = set(map(file_of, plan.only or ()))
        held = (plan.only or ()) if plan.reports_holders else ()
        self._holders = {holder for test in held for holder in collectors_over(test)} - self._done
        self._worker: dict[str, Any] = getattr(config, "workerinput", {})
        self._is_split = "farm_passed_over" in self._worker
        self._passed_over = set(self._worker.get("farm_passed_over", ()))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            session.config.args = self._targets.choose()
            if self._only is None and not self._is_split:
                rewrite_share(session.config, self._targets)
            return (yield)
        except BaseException as error:
            self._events.write(ProblemRecord(f"Collection stopped: {self._recorder.describe.summary(error)}"))
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return self._targets.is_left_out(collection_path) or None

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_pass_over_collector(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if isinstance(collector, pytest.Session) or not self._is_needless(collector):
            return None
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if self._marker:
            self._marker.mark()
        self._events.write(NodeStarted(self._id_of(collector), collector=True))
        try:
            report = yield
        except (SystemExit, KeyboardInterrupt) as error:
            # As fatal to pytest as a crash, and so handled as one.
            self._events.write(Dying(f"The import raised {self._recorder.describe.summary(error)}"))
            os._exit(1)
        if self._marker:
            self._marker.mark()
        self._events.write(Idle())
        if not report.passed and (self._is_wanted(collector) or self._id_of(collector) in self._holders):
            self._record(collector, report)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._id_of(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None]:
        selected = {self._id_of(item): item for item in session.items if self._is_wanted(item)}
        dropped = (self._id_of(item) for item in self._recorder.deselected(session) if self._is_wanted(item))
        deselected = [test for test in dropped if test not in selected]
        elsewhere = self._left_to_others(session)
        order = self._announce_order([test for test in selected if test not in elsewhere])
        session.items[:] = [selected[test] for test in order]
        passed_over, cut_short = sorted(self._passed_over), bool(session.shouldfail or session.shouldstop)
        self._job.send_outlines(self._recorder.new_outlines())
        self._events.write(CollectionEnded(order, deselected, passed_over, cut_short, sorted(elsewhere)))
        yield
        if self._is_split:  # tests are scheduled by their place in `order`, and a conftest may have moved them since
            places = {test: place for place, test in enumerate(order)}
            session.items.sort(key=lambda item: places[self._id_of(item)])

    def _left_to_others(self, session: pytest.Session) -> set[str]:
        """To other shards, and to this one's earlier attempts. A round with `only` has been told its tests."""
        plan = self._job.plan
        if plan.shards == 1 or self._only is not None:
            return set()
        items = {self._id_of(item): item for item in session.items}
        # Without workers, xdist has taken the mode back.
        mode = self._worker.get("farm_dist") or getattr(session.config.known_args_namespace, "dist", "no")
        if mode == "loadgroup":
            own = own_tests(plan, list(items), lambda test: _marked_group(items[test]) or test, by_marks=True)
        else:
            own = own_tests(plan, list(items), grouping(mode, plan.independent))
        return items.keys() - (own - self._done)

    def _announce_order(self, ids: list[str]) -> list[str]:
        worker = self._worker
        if self._is_split:
            ids_file(self._job.folder, worker["workerid"]).write_text(json.dumps(ids), encoding="ascii")
            return ids
        mode, durations = worker.get("farm_order_for"), spread(self._job.plan.durations, ids)
        if mode == "worksteal":
            ids = balanced(ids, durations, worker["workercount"])
        elif mode in GROUP_OF:
            ids = longest_groups_first(ids, durations, GROUP_OF[mode])
        return _agreed_order(ids, self._job.folder)

    def _record(self, collector: pytest.Collector, report: pytest.CollectReport) -> None:
        describe = self._recorder.describe
        self._events.write(replace(self._recorder.collection_result(collector, report), id=self._id_of(collector)))
        if report.failed and isinstance(collector, pytest.Directory) and (error := error_in(report)):
            self._events.write(ProblemRecord(describe.conftest_problem(error)))

    def _is_wanted(self, node: Node) -> bool:
        if self._id_of(node) in self._done:
            return False
        return self._only is None or any(self._id_of(link) in self._only for link in _chain(node))

    def _is_needless(self, collector: pytest.Collector) -> bool:
        if self._id_of(collector) in self._fatal or self._targets.is_left_out(collector.path):
            return True
        if not isinstance(collector, pytest.File) or _is_named_in_args(collector):
            return False
        if self._only is None:
            return self._id_of(collector) in self._passed_over
        # After a crash, importing only the files with tests left keeps each restart cheap.
        return self._id_of(collector) not in self._only_files and not self._is_wanted(collector)


def _chain(node: Node) -> list[Node]:
    return [link for link in node.listchain()[1:] if isinstance(link, Node)]


def _marked_group(item: pytest.Item) -> str:
    """As xdist names it."""
    marks = item.iter_markers("xdist_group")
    return "_".join(sorted({str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks}))


def _is_named_in_args(file: pytest.File) -> bool:
    """pytest gives up where a node id among its arguments matches nothing."""
    return file.session.isinitpath(file.path)


def _agreed_order(ids: list[str], folder: Path) -> list[str]:
    """xdist needs one order in all workers, which sets and shuffling plugins don't give. The first worker's holds."""
    own, agreed = folder / f"{os.getpid()}.order", folder / "agreed.order"
    own.write_text(json.dumps(ids), encoding="ascii")
    with suppress(OSError):
        os.link(own, agreed)
    with suppress(FileNotFoundError):  # a file system without links
        first: list[str] = json.loads(agreed.read_text(encoding="ascii"))
        if set(first) == set(ids):
            return first
    return ids
