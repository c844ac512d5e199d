"""Read the reason, cause, location and traceback out of pytest's reports and exceptions."""

from __future__ import annotations

import re
import traceback
from typing import Any
from unittest import SkipTest

import pytest

from .naming import suite_files
from .text import MESSAGE_LIMIT, TRACEBACK_LIMIT, shorten

Details = dict[str, Any]

_VERDICTS = (pytest.skip.Exception, pytest.xfail.Exception, SkipTest)
_MACHINERY = frozenset({"_pytest", "pluggy", "unittest", "importlib", __name__.partition(".")[0]})
_FAILURE_IN = {"call": "failed", "???": "crashed"}
"""`???` is the phase that xdist and pytest-forked make up for a process that died."""
_PYTEST_TIMEOUT = re.compile(r"Timeout \(?>[\d.]+s")


def describe_phase(report: pytest.TestReport, error: BaseException | None) -> Details:
    """The outcome that this phase alone would give the test, with its details."""
    if report.failed:
        return _failure(_FAILURE_IN.get(str(report.when), "error"), report, error)
    if hasattr(report, "wasxfail"):
        reason = _stored(report.wasxfail.removeprefix("reason: ")) or None
        if report.passed:
            return {"outcome": "xpassed", "reason": reason}
        return {"outcome": "xfailed", "reason": reason, "cause": _cause(_behind(error)), "location": _location(error)}
    return _skip(report, error) if report.skipped else {"outcome": "passed"}


def describe_collection(report: pytest.CollectReport, error: BaseException | None) -> Details:
    return _skip(report, error) if report.skipped else _failure("error", report, error and _unwrapped(error))


def describe_escape(outcome: str, reason: str, error: BaseException) -> Details:
    """For an exception that pytest didn't turn into a report."""
    stack = shorten("".join(traceback.format_exception(error)), TRACEBACK_LIMIT)
    reason = f"{reason}: {summarise(error)}"
    details = {"outcome": outcome, "reason": reason, "cause": _cause(error), "location": _location(error)}
    return {**details, "traceback": stack}


def breaks_capture(error: BaseException) -> bool:
    """Once pytest has met its own capture closed, every later test of the process errs with it."""
    return isinstance(error, (ValueError, OSError)) and _modules_of(error)[-1:] == ["_pytest.capture"]


def conftest_problem(error: BaseException) -> str:
    error = _unwrapped(error)
    if isinstance(error, _VERDICTS):
        return f"A conftest skipped the whole suite: {message_of(error)}"
    return f"A conftest is broken: {summarise(error)} ({_location(error) or 'no location'})"


def summarise(error: BaseException) -> str:
    message = message_of(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _failure(outcome: str, report: pytest.TestReport | pytest.CollectReport, error: BaseException | None) -> Details:
    text = report.longreprtext
    crash = getattr(report.longrepr, "reprcrash", None)
    reason = crash.message if crash else summarise(error) if error else text
    if isinstance(error, pytest.FixtureLookupError):
        reason = error.msg or f"fixture {error.argname!r} not found"
    if isinstance(error, pytest.fail.Exception) and _PYTEST_TIMEOUT.match(message_of(error)):
        outcome = "timeout"
    return {
        "outcome": outcome,
        "reason": _stored(reason),
        "cause": _cause(error),
        "location": _location(error),
        "traceback": shorten(text, TRACEBACK_LIMIT),
    }


def _skip(report: pytest.TestReport | pytest.CollectReport, error: BaseException | None) -> Details:
    location, reason = None, str(report.longrepr)
    if isinstance(report.longrepr, tuple):
        file, line, reason = report.longrepr
        location = f"{suite_files().name(file)}:{line}"
    reason = message_of(error) if isinstance(error, _VERDICTS) else reason.removeprefix("Skipped: ")
    return {
        "outcome": "skipped",
        "reason": _stored(reason) or None,
        "cause": _cause(_behind(error)),
        "location": _suite_location(error) or location,
    }


def _behind(error: BaseException | None) -> BaseException | None:
    """The exception that was being handled when a skip or xfail was raised. Any other exception is itself."""
    seen = set()
    while isinstance(error, _VERDICTS) and id(error) not in seen:
        seen.add(id(error))
        error = error.__cause__ or error.__context__
        if error and not isinstance(error, _VERDICTS) and _is_pytests_own(error):
            return None
    return error


def _is_pytests_own(error: BaseException) -> bool:
    modules = _modules_of(error)
    return bool(modules) and all(module.partition(".")[0] in _MACHINERY for module in modules)


def _modules_of(error: BaseException) -> list[str]:
    return [str(frame.f_globals.get("__name__", "")) for frame, _ in traceback.walk_tb(error.__traceback__)]


def _unwrapped(error: BaseException) -> BaseException:
    """pytest wraps what an import raised."""
    is_wrapper = type(error).__name__ in ("CollectError", "ConftestImportFailure")
    return error.__cause__ if is_wrapper and error.__cause__ else error


def _cause(error: BaseException | None) -> list[str | None] | None:
    return None if error is None else [type(error).__name__, message_of(error), _location(error)]


def message_of(error: BaseException) -> str:
    try:
        return _stored(str(error))
    except Exception:
        return "<the exception can't be printed>"


def _stored(message: str) -> str:
    """The same from one job to the next, so that a finding keeps its key."""
    return shorten(suite_files().portable(message), MESSAGE_LIMIT)


def _location(error: BaseException | None) -> str | None:
    if isinstance(error, SyntaxError) and error.filename and (file := suite_files().relative(error.filename)):
        return f"{file}:{error.lineno}"
    return _suite_location(error)


def _suite_location(error: BaseException | None) -> str | None:
    """The last line of the suite's code that the exception passed through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__ if error is not None else None))):
        # A user's own checkout may hold a virtual environment.
        if (file := suite_files().relative(frame.f_code.co_filename)) and "/site-packages/" not in file:
            return f"{file}:{line}"
    return None
