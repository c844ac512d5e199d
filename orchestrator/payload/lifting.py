"""The instrument behind `farm challenge`: run the listed tests without their conditional skips. PYTEST_DONT_REWRITE

Unconditional skips are never touched, and a test that isn't listed is skipped, so no lift can reach further.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import SkipTest

import pytest

from .conditions import Condition, conditions_on, has_unittest_skip, unconditional_marks, watch_skips
from .instruments import id_of, note, settings, suite_files
from .text import MESSAGE_LIMIT, shorten

NAME = "lifting"

_lifted: list[Condition] = []
"""Those of the test that is running."""


def _gated(condition: Condition, target: Any) -> Any:
    """A function still skips for any caller but its own lifted test. A class's tests are stopped at their setup."""
    if isinstance(target, type):
        return target

    def check() -> None:
        if condition not in _lifted:
            raise SkipTest(condition.reason)

    def gate(*args: Any, **kwargs: Any) -> Any:
        check()
        return target(*args, **kwargs)

    async def async_gate(*args: Any, **kwargs: Any) -> Any:
        check()
        return await target(*args, **kwargs)

    chosen: Callable[..., Any] = async_gate if inspect.iscoroutinefunction(target) else gate
    return functools.wraps(target)(chosen)


watch_skips(_gated)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    _lifted.clear()
    conditions = list(conditions_on(item))
    refusal = _refusal(item, conditions)
    note(NAME, {"id": id_of(item), "refusal": refusal, "skips": list(map(_site, conditions))})
    if refusal:
        pytest.skip(refusal)
    _lifted.extend(conditions)
    _hide_skipif_marks(item)


def _refusal(item: pytest.Item, conditions: list[Condition]) -> str | None:
    allowed: dict[str, str | None] = settings(NAME)
    if id_of(item) not in allowed:
        return "it wasn't selected"
    if unconditional_marks(item) or has_unittest_skip(item):
        return "it also has an unconditional skip" if conditions else "its skip is unconditional"
    if not conditions:
        return "it skips from its own code or a fixture, so there is no condition to lift"
    only_reason = allowed[id_of(item)]
    for condition in conditions:
        if only_reason not in (None, shorten(condition.reason, MESSAGE_LIMIT)):
            return f"it has another skip, which wasn't selected: {condition.reason}"
    return None


def _hide_skipif_marks(item: pytest.Item) -> None:
    """From this item alone: its class and module keep theirs for the other tests."""
    every = item.iter_markers

    def iter_markers(name: str | None = None) -> Iterator[pytest.Mark]:
        return (mark for mark in every(name) if mark.name != "skipif")

    vars(item)["iter_markers"] = iter_markers


def _site(condition: Condition) -> dict[str, Any]:
    place = condition.site
    file, line = (suite_files().name(place.path), place.line) if place else ("", 0)
    return {"file": file, "line": line, "reason": shorten(condition.reason, MESSAGE_LIMIT)}
