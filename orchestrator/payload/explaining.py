"""The instrument behind `farm explain`: trace one test to its skip. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import unittest
from collections.abc import Generator
from itertools import chain
from typing import Any

import pytest

from .catching import Catch, Tracer
from .conditions import Place, conditions_on, unconditional_marks, watch_skips
from .instruments import id_of, note, settings, suite_files
from .skip_source import Spot, steps_to_names

NAME = "explaining"

watch_skips(lambda condition, target: unittest.skip(condition.reason)(target))
_tracer = Tracer()
_tracer.start()  # before the first conftest is imported


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    _tracer.during = None if isinstance(collector, pytest.Session) else id_of(collector)
    _tracer.start()
    report = yield
    if report.skipped and id_of(collector) == settings(NAME)["skipped"]:
        _explain(collector, [])
    _tracer.during = None
    return report


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Where a module no longer skips itself, its other tests still mustn't run."""
    items[:] = [item for item in items if id_of(item) == settings(NAME)["test"]]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> None:
    _tracer.during = id_of(item)
    _tracer.start()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and report.when != "teardown":
        _tracer.stop()
        _explain(item, [] if id_of(item) in _tracer.skips else _declared_skip(item))
    return report


def pytest_sessionfinish() -> None:
    _tracer.stop()


def _declared_skip(item: pytest.Item) -> list[Place]:
    for condition in chain(conditions_on(item), unconditional_marks(item)):
        return list(dict.fromkeys(filter(None, [*condition.made, condition.applied])))
    path, line, _ = item.reportinfo()
    return [Place(str(path), line + 1, item.name)] if line is not None else []


def _explain(node: pytest.Item | pytest.Collector, declared: list[Place]) -> None:
    raised = _tracer.skips.get(id_of(node))
    spots = [Spot(place) for place in (raised.stack if raised else declared)]
    steps = steps_to_names(spots, list(_tracer.files))
    on_the_way = {None, *(id_of(link) for link in node.listchain()[1:] if isinstance(link, pytest.Collector))}
    caught = []
    for catch in _distinct(_tracer.catches[: raised.catches_before if raised else None]):
        distance = _distance(catch, spots, steps)
        if distance is not None or catch.during in (*on_the_way, id_of(node)):
            at_import = isinstance(node, pytest.Collector) or catch.during != id_of(node)
            caught.append({**_describe(catch), "at_import": at_import, "distance": distance})
    condition = next(filter(None, (spot.condition() for spot in spots)), None)
    note(NAME, {"condition": condition, "source": list(map(_excerpt, spots)), "handled": caught})


def _distinct(catches: list[Catch]) -> list[Catch]:
    kept = (catch for catch in catches if not catch.escaped)
    return list({(catch.type, catch.message, *catch.below, *catch.above): catch for catch in kept}.values())


def _distance(catch: Catch, spots: list[Spot], steps: dict[str, int]) -> int | None:
    """0 where it was caught while the condition was evaluated, and None where the condition doesn't depend on it."""
    stack = [catch.below[-1], *catch.above]
    if any(spot.decides(place) for spot in spots[:1] for place in stack):
        return 0
    # The skip's own callers are on the stack of all that they run, so their names say nothing.
    callers = {spot.place.function for spot in spots}
    names = {name for place in stack for name in Spot(place).names_bound()} - callers
    near = [1 for spot in spots[1:] for place in stack if spot.decides(place)]
    return min([*near, *(steps[name] for name in names if name in steps)], default=None)


def _describe(catch: Catch) -> dict[str, Any]:
    raised = catch.below[0]
    return {"type": catch.type, "message": catch.message, "file": suite_files().name(raised.path), "line": raised.line}


def _excerpt(spot: Spot) -> dict[str, Any]:
    line, text = spot.source()
    return {"file": suite_files().name(spot.place.path), "line": line, "text": text}
