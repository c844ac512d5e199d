"""Note where each skip mark and unittest skip is made and applied. After import, nothing else tells them apart."""

from __future__ import annotations

import linecache
import sys
import traceback
import unittest
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, NamedTuple

import pytest
from _pytest.skipping import evaluate_condition

from .naming import suite_files

_TAG = "_farm_conditions"


class Place(NamedTuple):
    path: str
    line: int
    function: str

    @classmethod
    def of(cls, frame: FrameType, line: int | None = None) -> Place:
        return cls(frame.f_code.co_filename, line or frame.f_lineno or 0, frame.f_code.co_name)


@dataclass(frozen=True, eq=False)
class Condition:
    """A skip that holds."""

    reason: str
    made: tuple[Place, ...]
    """The call that made it, even in a library, then the suite's calls that led there."""
    applied: Place | None = None
    """The decorator's line. None in `pytestmark` and parameters."""

    @property
    def site(self) -> Place | None:
        in_suite = (place for place in self.made if suite_files().relative(place.path))
        return self.applied or next(in_suite, self.made[0] if self.made else None)


Enforce = Callable[[Condition, Any], Any]

# Each mark is kept, so that its id is never used again.
_marks: dict[int, tuple[pytest.Mark, Condition]] = {}


def suite_stack(frame: FrameType) -> list[Place]:
    """Innermost first, and no further than a module's body: whoever imports it has no say in what it does."""
    stack = []
    for each, line in traceback.walk_stack(frame):
        if suite_files().relative(each.f_code.co_filename):
            stack.append(Place.of(each, line))
            if each.f_code.co_name == "<module>":
                break
    return stack


def watch_skips(enforce: Enforce) -> None:
    """Call it before any test is imported. `enforce` decorates a test or class whose unittest condition holds."""

    def skip_if(condition: object, reason: str) -> Callable[[Any], Any]:
        return _decorator(bool(condition), Condition(str(reason), _made_by(sys._getframe(1))), enforce)

    def skip_unless(condition: object, reason: str) -> Callable[[Any], Any]:
        return _decorator(not condition, Condition(str(reason), _made_by(sys._getframe(1))), enforce)

    for module in (unittest, unittest.case):
        vars(module).update(skipIf=skip_if, skipUnless=skip_unless)
    _watch_marks()


def conditions_on(item: pytest.Item) -> Iterator[Condition]:
    """The conditional skips that hold, in the order in which pytest and unittest look at them."""
    for mark in item.iter_markers("skipif"):
        evaluated = (evaluate_condition(item, mark, condition) for condition in _conditions_of(mark))
        yield from (replace(_origin(mark), reason=reason) for holds, reason in evaluated if holds)
    for owner in _owners(item):
        yield from reversed(getattr(owner, "__dict__", {}).get(_TAG, ()))


def unconditional_marks(item: pytest.Item) -> list[Condition]:
    bare = (mark for mark in item.iter_markers("skipif") if not _conditions_of(mark))
    return [_origin(mark) for mark in (*item.iter_markers("skip"), *bare)]


def has_unittest_skip(item: pytest.Item) -> bool:
    return any(getattr(owner, "__unittest_skip__", False) for owner in _owners(item))


def _owners(item: pytest.Item) -> list[object]:
    """A skip on a class counts only for unittest's own classes."""
    cls = getattr(item, "cls", None)
    classes = cls.__mro__ if cls and issubclass(cls, unittest.TestCase) else ()
    return [*classes, getattr(item, "function", None)]


def _conditions_of(mark: pytest.Mark) -> tuple[Any, ...]:
    return (mark.kwargs["condition"],) if "condition" in mark.kwargs else mark.args


def _origin(mark: pytest.Mark) -> Condition:
    return _marks[id(mark)][1] if id(mark) in _marks else Condition("", ())


def _made_by(caller: FrameType) -> tuple[Place, ...]:
    return tuple(dict.fromkeys([Place.of(caller), *suite_stack(caller)]))


def _applied(condition: Condition, caller: FrameType) -> Condition:
    place = next(iter(suite_stack(caller)), Place.of(caller))
    # Python 3.10 applies a decorator on the line of `def`; it was made on its own line.
    for made in condition.made:
        is_same_scope = (made.path, made.function) == (place.path, place.function)
        if is_same_scope and linecache.getline(made.path, made.line).lstrip().startswith("@"):
            return replace(condition, applied=made)
    return replace(condition, applied=place)


def _decorator(holds: bool, condition: Condition, enforce: Enforce) -> Callable[[Any], Any]:
    def decorate(target: Any) -> Any:
        if not holds:
            return target
        applied = _applied(condition, sys._getframe(1))
        guarded = enforce(applied, target)
        setattr(guarded, _TAG, (*vars(guarded).get(_TAG, ()), applied))
        return guarded

    return decorate


def _watch_marks() -> None:
    original = pytest.MarkDecorator.__call__

    def call(decorator: pytest.MarkDecorator, *args: Any, **kwargs: Any) -> Any:
        if decorator.name not in ("skip", "skipif"):
            return original(decorator, *args, **kwargs)
        # A mark of its own for each use, since one decorator may serve many tests.
        caller, copy = sys._getframe(1), decorator.with_args()
        result = original(copy, *args, **kwargs)
        if isinstance(result, pytest.MarkDecorator):
            _marks[id(result.mark)] = result.mark, Condition("", _made_by(caller))
        else:
            _marks[id(copy.mark)] = copy.mark, _applied(_origin(decorator.mark), caller)
        return result

    pytest.MarkDecorator.__call__ = call  # type: ignore[method-assign, assignment]
