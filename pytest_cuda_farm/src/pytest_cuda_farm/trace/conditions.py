"""Notes where each skip mark and unittest skip is made and applied. After import, nothing else tells them apart."""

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

from ..session import SuiteFiles

_TAG = "_farm_conditions"


class CodeLine(NamedTuple):
    path: str
    line: int
    function: str

    @classmethod
    def of(cls, frame: FrameType, line: int | None = None) -> CodeLine:
        return cls(frame.f_code.co_filename, line or frame.f_lineno or 0, frame.f_code.co_name)


@dataclass(frozen=True, eq=False)
class SkipCondition:
    """A skip that holds."""

    reason: str
    made: tuple[CodeLine, ...]
    """The call that made it, even in a library, then the suite's calls that led there."""
    applied: CodeLine | None = None
    """The decorator's line. None in `pytestmark` and parameters."""


Enforce = Callable[[SkipCondition, Any], Any]
"""Decorates a test or class whose unittest condition holds."""
Evaluate = Callable[[pytest.Item, pytest.Mark, object], tuple[bool, str]]
"""Says whether a `skipif` condition holds, and the reason. pytest has no public function for it."""


def suite_stack(files: SuiteFiles, frame: FrameType) -> list[CodeLine]:
    """Innermost first, and no further than a module's body: whoever imports it has no say in what it does."""
    stack = []
    for each, line in traceback.walk_stack(frame):
        if files.relative(each.f_code.co_filename):
            stack.append(CodeLine.of(each, line))
            if each.f_code.co_name == "<module>":
                break
    return stack


class SkipWatcher:
    def __init__(self, files: SuiteFiles, enforce: Enforce, evaluate: Evaluate) -> None:
        self._files = files
        self._enforce = enforce
        self._evaluate = evaluate
        # Each mark is kept, so that its id is never used again.
        self._marks: dict[int, tuple[pytest.Mark, SkipCondition]] = {}

    def install(self) -> None:
        """Patches unittest and pytest for the rest of the process. Call it before any test is imported."""

        def skip_if(condition: object, reason: str) -> Callable[[Any], Any]:
            return self._decorator(bool(condition), SkipCondition(str(reason), self._made_by(sys._getframe(1))))

        def skip_unless(condition: object, reason: str) -> Callable[[Any], Any]:
            return self._decorator(not condition, SkipCondition(str(reason), self._made_by(sys._getframe(1))))

        for module in (unittest, unittest.case):
            vars(module).update(skipIf=skip_if, skipUnless=skip_unless)
        self._watch_marks()

    def site_of(self, condition: SkipCondition) -> CodeLine | None:
        in_suite = (place for place in condition.made if self._files.relative(place.path))
        return condition.applied or next(in_suite, condition.made[0] if condition.made else None)

    def conditions_on(self, item: pytest.Item) -> Iterator[SkipCondition]:
        """The conditional skips that hold, in the order in which pytest and unittest look at them."""
        for mark in item.iter_markers("skipif"):
            evaluated = (self._evaluate(item, mark, condition) for condition in _conditions_of(mark))
            yield from (replace(self._origin(mark), reason=reason) for holds, reason in evaluated if holds)
        for owner in _owners(item):
            yield from reversed(getattr(owner, "__dict__", {}).get(_TAG, ()))

    def unconditional_marks(self, item: pytest.Item) -> list[SkipCondition]:
        bare = (mark for mark in item.iter_markers("skipif") if not _conditions_of(mark))
        return [self._origin(mark) for mark in (*item.iter_markers("skip"), *bare)]

    def _origin(self, mark: pytest.Mark) -> SkipCondition:
        return self._marks[id(mark)][1] if id(mark) in self._marks else SkipCondition("", ())

    def _made_by(self, caller: FrameType) -> tuple[CodeLine, ...]:
        return tuple(dict.fromkeys([CodeLine.of(caller), *suite_stack(self._files, caller)]))

    def _applied(self, condition: SkipCondition, caller: FrameType) -> SkipCondition:
        place = next(iter(suite_stack(self._files, caller)), CodeLine.of(caller))
        # Python 3.10 applies a decorator on the line of `def`; it was made on its own line.
        for made in condition.made:
            is_same_scope = (made.path, made.function) == (place.path, place.function)
            if is_same_scope and linecache.getline(made.path, made.line).lstrip().startswith("@"):
                return replace(condition, applied=made)
        return replace(condition, applied=place)

    def _decorator(self, holds: bool, condition: SkipCondition) -> Callable[[Any], Any]:
        def decorate(target: Any) -> Any:
            if not holds:
                return target
            applied = self._applied(condition, sys._getframe(1))
            guarded = self._enforce(applied, target)
            setattr(guarded, _TAG, (*vars(guarded).get(_TAG, ()), applied))
            return guarded

        return decorate

    def _watch_marks(self) -> None:
        original = pytest.MarkDecorator.__call__

        def call(decorator: pytest.MarkDecorator, *args: Any, **kwargs: Any) -> Any:
            if decorator.name not in ("skip", "skipif"):
                return original(decorator, *args, **kwargs)
            # A mark of its own for each use, since one decorator may serve many tests.
            caller, copy = sys._getframe(1), decorator.with_args()
            result = original(copy, *args, **kwargs)
            if isinstance(result, pytest.MarkDecorator):
                self._marks[id(result.mark)] = result.mark, SkipCondition("", self._made_by(caller))
            else:
                self._marks[id(copy.mark)] = copy.mark, self._applied(self._origin(decorator.mark), caller)
            return result

        pytest.MarkDecorator.__call__ = call  # type: ignore[method-assign, assignment]


def has_unittest_skip(item: pytest.Item) -> bool:
    return any(getattr(owner, "__unittest_skip__", False) for owner in _owners(item))


def _owners(item: pytest.Item) -> list[object]:
    """A skip on a class counts only for unittest's own classes."""
    cls = getattr(item, "cls", None)
    classes = cls.__mro__ if cls and issubclass(cls, unittest.TestCase) else ()
    return [*classes, getattr(item, "function", None)]


def _conditions_of(mark: pytest.Mark) -> tuple[Any, ...]:
    return (mark.kwargs["condition"],) if "condition" in mark.kwargs else mark.args
