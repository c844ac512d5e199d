"""Traces the suite's own frames, and keeps the exceptions that end in them."""

from __future__ import annotations

import dis
import sys
import threading
import traceback
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import Any
from unittest import SkipTest

import pytest

from ..session import SuiteFiles
from .conditions import CodeLine, suite_stack

_MOST_CATCHES = 20_000
_SKIPS = (pytest.skip.Exception, SkipTest)
_CONTROL_FLOW = (StopIteration, StopAsyncIteration, SkipTest, pytest.exit.Exception)
_RAISING = frozenset({dis.opmap["RERAISE"], dis.opmap["RAISE_VARARGS"]})
_EXPECTING = frozenset({"_pytest.raises", "_pytest.python_api", "unittest.case"})
"""The homes of `pytest.raises` and `assertRaises`."""


@dataclass(eq=False)
class Catch:
    type: str
    message: str
    below: list[CodeLine]
    """The suite's frames that it passed through, from where it was raised to where it was caught."""
    above: list[CodeLine]
    """The callers of the frame that caught it."""
    during: str | None
    """The id of the test or collector; None while pytest starts."""
    escaped: bool = False


@dataclass(frozen=True)
class RaisedSkip:
    stack: list[CodeLine]
    catches_before: int


class Tracer:
    def __init__(self, files: SuiteFiles) -> None:
        self.during: str | None = None
        self.catches: list[Catch] = []
        self.skips: dict[str | None, RaisedSkip] = {}
        """The last that each test or collector raised."""
        self.files: set[str] = set()
        """Of the suite, as far as they have run."""
        self._last_skip: BaseException | None = None
        self._suite = files

    def start(self) -> None:
        """Again for each test and collector, since a coverage plugin or a debugger may have taken over."""
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def stop(self) -> None:
        threading.settrace(None)
        sys.settrace(None)

    def note(self, frame: FrameType, error: BaseException, trail: TracebackType | None) -> Catch | None:
        if isinstance(error, _SKIPS) and error is not self._last_skip:
            self._last_skip = error
            self.skips[self.during] = RaisedSkip(suite_stack(self._suite, frame), len(self.catches))
        # pytest's outcomes and GeneratorExit aren't Exceptions.
        is_error = isinstance(error, (Exception, SystemExit)) and not isinstance(error, _CONTROL_FLOW)
        if not is_error or len(self.catches) >= _MOST_CATCHES:
            return None
        passed = (CodeLine.of(each, line) for each, line in traceback.walk_tb(trail))
        below = [place for place in passed if self._suite.relative(place.path)][::-1] or [CodeLine.of(frame)]
        above = suite_stack(self._suite, frame)[1:]
        catch = Catch(type(error).__name__, self._suite.message_of(error), below, above, self.during)
        self.catches.append(catch)
        return catch

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if self._suite.relative(code.co_filename):
            self.files.add(code.co_filename)
            frame.f_trace_lines = False
            return _FrameWatch(self)
        if code.co_name == "__exit__" and frame.f_globals.get("__name__") in _EXPECTING and frame.f_back:
            watch = frame.f_back.f_trace
            if isinstance(watch, _FrameWatch) and watch.error is sys.exc_info()[1]:
                watch.mark_escaped()
        return None


class _FrameWatch:
    """An exception that reaches a frame was caught there, unless it is the one with which the frame ends."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._catch: Catch | None = None
        self._raised_at = -1
        self.error: BaseException | None = None

    def __call__(self, frame: FrameType, event: str, argument: Any) -> _FrameWatch:
        if event == "exception":
            self._raised_at = frame.f_lasti
            if argument[1] is not self.error:
                self.error = argument[1]
                self._catch = self._tracer.note(frame, argument[1], argument[2])
        elif event == "return" and self.error is not None:
            if argument is None and self._is_unwinding(frame):
                self.mark_escaped()
            self.error = None
        return self

    def mark_escaped(self) -> None:
        if self._catch:
            self._catch.escaped = True

    def _is_unwinding(self, frame: FrameType) -> bool:
        """A trace function gets the same event for `return None` and for an exception. The instruction differs."""
        return frame.f_lasti == self._raised_at or frame.f_code.co_code[frame.f_lasti] in _RAISING
