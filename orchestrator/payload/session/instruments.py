"""The instruments: plugins that a scratch job loads before any test is imported, and that write notes."""

from __future__ import annotations

import functools
import inspect
import unittest
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from typing import Any
from unittest import SkipTest

import pytest
from _pytest.skipping import evaluate_condition

from pytest_cuda_farm.journal import (
    MESSAGE_LIMIT,
    NoteRecord,
    shorten,
)
from pytest_cuda_farm.trace.conditions import CodeLine, SkipCondition, SkipWatcher, has_unittest_skip
from pytest_cuda_farm.trace.source import SourceLine, steps_to_names
from pytest_cuda_farm.trace.tracer import Catch, Tracer

from .state import JobSession


class SkipLifter:
    """For `farm challenge`: runs the listed tests without their conditional skips.

    Unconditional skips are never touched, and a test that isn't listed is skipped, so no lift can reach further.
    """

    NAME = "lifting"

    def __init__(self, job: JobSession) -> None:
        self._job = job
        self._settings = job.plan.instruments[self.NAME]
        self._lifted: list[SkipCondition] = []
        """Those of the test that is running."""
        self._skips = SkipWatcher(job.files, self._gated, evaluate_condition)
        self._skips.install()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._lifted.clear()
        conditions = list(self._skips.conditions_on(item))
        refusal = self._refusal(item, conditions)
        note = {"id": self._job.id_of(item), "refusal": refusal, "skips": list(map(self._site, conditions))}
        self._job.events.write(NoteRecord(self.NAME, note))
        if refusal:
            pytest.skip(refusal)
        self._lifted.extend(conditions)
        _hide_skipif_marks(item)

    def _refusal(self, item: pytest.Item, conditions: list[SkipCondition]) -> str | None:
        allowed: dict[str, str | None] = self._settings
        if self._job.id_of(item) not in allowed:
            return "it wasn't selected"
        if self._skips.unconditional_marks(item) or has_unittest_skip(item):
            return "it also has an unconditional skip" if conditions else "its skip is unconditional"
        if not conditions:
            return "it skips from its own code or a fixture, so there is no condition to lift"
        only_reason = allowed[self._job.id_of(item)]
        for condition in conditions:
            if only_reason not in (None, shorten(condition.reason, MESSAGE_LIMIT)):
                return f"it has another skip, which wasn't selected: {condition.reason}"
        return None

    def _site(self, condition: SkipCondition) -> dict[str, Any]:
        place = self._skips.site_of(condition)
        file, line = (self._job.files.name(place.path), place.line) if place else ("", 0)
        return {"file": file, "line": line, "reason": shorten(condition.reason, MESSAGE_LIMIT)}

    def _gated(self, condition: SkipCondition, target: Any) -> Any:
        """A function still skips for any caller but its own lifted test. A class's tests are stopped at their setup."""
        if isinstance(target, type):
            return target

        def check() -> None:
            if condition not in self._lifted:
                raise SkipTest(condition.reason)

        def gate(*args: Any, **kwargs: Any) -> Any:
            check()
            return target(*args, **kwargs)

        async def async_gate(*args: Any, **kwargs: Any) -> Any:
            check()
            return await target(*args, **kwargs)

        chosen: Callable[..., Any] = async_gate if inspect.iscoroutinefunction(target) else gate
        return functools.wraps(target)(chosen)


def _hide_skipif_marks(item: pytest.Item) -> None:
    """From this item alone: its class and module keep theirs for the other tests."""
    every = item.iter_markers

    def iter_markers(name: str | None = None) -> Iterator[pytest.Mark]:
        return (mark for mark in every(name) if mark.name != "skipif")

    vars(item)["iter_markers"] = iter_markers


class SkipExplainer:
    """For `farm explain`: traces one test to its skip."""

    NAME = "explaining"

    def __init__(self, job: JobSession) -> None:
        self._job = job
        self._settings = job.plan.instruments[self.NAME]
        self._skips = SkipWatcher(
            job.files, lambda skip, target: unittest.skip(skip.reason)(target), evaluate_condition
        )
        self._skips.install()
        self._tracer = Tracer(job.files)
        self._tracer.start()  # before the first conftest is imported

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        self._tracer.during = None if isinstance(collector, pytest.Session) else self._job.id_of(collector)
        self._tracer.start()
        report = yield
        if report.skipped and self._job.id_of(collector) == self._settings["skipped"]:
            self._explain(collector, [])
        self._tracer.during = None
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Where a module no longer skips itself, its other tests still mustn't run."""
        items[:] = [item for item in items if self._job.id_of(item) == self._settings["test"]]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        self._tracer.during = self._job.id_of(item)
        self._tracer.start()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.skipped and not hasattr(report, "wasxfail") and report.when != "teardown":
            self._tracer.stop()
            self._explain(item, [] if self._job.id_of(item) in self._tracer.skips else self._declared_skip(item))
        return report

    def pytest_sessionfinish(self) -> None:
        self._tracer.stop()

    def _declared_skip(self, item: pytest.Item) -> list[CodeLine]:
        for condition in chain(self._skips.conditions_on(item), self._skips.unconditional_marks(item)):
            return list(dict.fromkeys(filter(None, [*condition.made, condition.applied])))
        path, line, _ = item.reportinfo()
        return [CodeLine(str(path), line + 1, item.name)] if line is not None else []

    def _explain(self, node: pytest.Item | pytest.Collector, declared: list[CodeLine]) -> None:
        raised = self._tracer.skips.get(self._job.id_of(node))
        spots = [SourceLine(place) for place in (raised.stack if raised else declared)]
        steps = steps_to_names(spots, list(self._tracer.files))
        on_the_way = {
            None,
            *(self._job.id_of(link) for link in node.listchain()[1:] if isinstance(link, pytest.Collector)),
        }
        caught = []
        for catch in _distinct(self._tracer.catches[: raised.catches_before if raised else None]):
            distance = _distance(catch, spots, steps)
            if distance is not None or catch.during in (*on_the_way, self._job.id_of(node)):
                at_import = isinstance(node, pytest.Collector) or catch.during != self._job.id_of(node)
                caught.append({**self._describe(catch), "at_import": at_import, "distance": distance})
        condition = next(filter(None, (spot.condition() for spot in spots)), None)
        self._job.events.write(
            NoteRecord(
                self.NAME, {"condition": condition, "source": list(map(self._excerpt, spots)), "handled": caught}
            )
        )

    def _describe(self, catch: Catch) -> dict[str, Any]:
        raised = catch.below[0]
        return {
            "type": catch.type,
            "message": catch.message,
            "file": self._job.files.name(raised.path),
            "line": raised.line,
        }

    def _excerpt(self, spot: SourceLine) -> dict[str, Any]:
        line, text = spot.source()
        return {"file": self._job.files.name(spot.place.path), "line": line, "text": text}


def _distinct(catches: list[Catch]) -> list[Catch]:
    kept = (catch for catch in catches if not catch.escaped)
    return list({(catch.type, catch.message, *catch.below, *catch.above): catch for catch in kept}.values())


def _distance(catch: Catch, spots: list[SourceLine], steps: dict[str, int]) -> int | None:
    """0 where it was caught while the condition was evaluated, and None where the condition doesn't depend on it."""
    stack = [catch.below[-1], *catch.above]
    if any(spot.decides(place) for spot in spots[:1] for place in stack):
        return 0
    # The skip's own callers are on the stack of all that they run, so their names say nothing.
    callers = {spot.place.function for spot in spots}
    names = {name for place in stack for name in SourceLine(place).names_bound()} - callers
    near = [1 for spot in spots[1:] for place in stack if spot.decides(place)]
    return min([*near, *(steps[name] for name in names if name in steps)], default=None)


INSTRUMENTS: dict[str, Callable[[JobSession], object]] = {
    SkipLifter.NAME: SkipLifter,
    SkipExplainer.NAME: SkipExplainer,
}
