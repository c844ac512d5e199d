"""Reads the reason, cause, location and traceback out of pytest's reports and exceptions."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import SkipTest

import pytest

from ..journal import FORCED_PASS, TRACEBACK_LIMIT, CauseFields, ResultRecord, shorten
from ..session import SuiteFiles

AnyReport = pytest.TestReport | pytest.CollectReport

CRASH_PHASE = "???"
"""The phase that xdist and pytest-forked make up for a process that died."""
_VERDICTS = (pytest.skip.Exception, pytest.xfail.Exception, SkipTest)
_MACHINERY = frozenset({"_pytest", "pluggy", "unittest", "importlib", "pytest_cuda_farm", "farm_payload"})
_FAILURE_IN = {"call": "failed", CRASH_PHASE: "crashed"}
_PYTEST_TIMEOUT = re.compile(r"Timeout \(?>[\d.]+s")


class Describer:
    """Its results carry pytest's own ids."""

    def __init__(self, files: SuiteFiles) -> None:
        self._files = files

    def phase(self, report: pytest.TestReport, error: BaseException | None) -> ResultRecord:
        """The result that this phase alone would give the test."""
        if report.failed:
            return self._failure(_FAILURE_IN.get(str(report.when), "error"), report, error)
        if hasattr(report, "wasxfail"):
            reason = self._files.message(report.wasxfail.removeprefix("reason: ")) or None
            if report.passed:
                return ResultRecord(report.nodeid, "xpassed", reason)
            cause = self._cause(_behind(error))
            return ResultRecord(report.nodeid, "xfailed", reason, cause, location=self._location(error))
        return self._skip(report, error) if report.skipped else ResultRecord(report.nodeid, "passed")

    def forced_pass(self, report: pytest.TestReport, error: BaseException) -> ResultRecord:
        """What this phase is, should it be reported as passed in spite of its exception."""
        is_skip = isinstance(error, _VERDICTS)
        what = f"a skip: {self._files.message_of(error)}" if is_skip else self.summary(error)
        cause = self._cause(_behind(error))
        return ResultRecord(report.nodeid, "passed", FORCED_PASS + what, cause, location=self._location(error))

    def collection(self, report: pytest.CollectReport) -> ResultRecord:
        """For a collector that skipped or failed."""
        error = error_in(report)
        if report.skipped:
            return replace(self._skip(report, error), collector=True)
        return replace(self._failure("error", report, error and _unwrapped(error)), collector=True)

    def escape(self, item: pytest.Item, outcome: str, reason: str | None, error: BaseException) -> ResultRecord:
        """For an exception that pytest didn't turn into a report."""
        return ResultRecord(
            item.nodeid,
            outcome,
            reason=": ".join(filter(None, [reason, self.summary(error)])),
            cause=self._cause(error),
            location=self._location(error),
            traceback=shorten("".join(traceback.format_exception(error)), TRACEBACK_LIMIT),
        )

    def conftest_problem(self, error: BaseException) -> str:
        error = _unwrapped(error)
        if isinstance(error, _VERDICTS):
            return f"A conftest skipped the whole suite: {self._files.message_of(error)}"
        return f"A conftest is broken: {self.summary(error)} ({self._location(error) or 'no location'})"

    def summary(self, error: BaseException) -> str:
        message = self._files.message_of(error)
        return f"{type(error).__name__}: {message}" if message else type(error).__name__

    def _failure(self, outcome: str, report: AnyReport, error: BaseException | None) -> ResultRecord:
        text = report.longreprtext
        crash = getattr(report.longrepr, "reprcrash", None)
        reason = crash.message if crash else self.summary(error) if error else text
        if isinstance(error, pytest.FixtureLookupError):
            reason = error.msg or f"fixture {error.argname!r} not found"
        if isinstance(error, pytest.fail.Exception) and _PYTEST_TIMEOUT.match(self._files.message_of(error)):
            outcome = "timeout"
        return ResultRecord(
            report.nodeid,
            outcome,
            reason=self._files.message(reason),
            cause=self._cause(error),
            location=self._location(error),
            traceback=shorten(text, TRACEBACK_LIMIT),
        )

    def _skip(self, report: AnyReport, error: BaseException | None) -> ResultRecord:
        location, reason = None, str(report.longrepr)
        if isinstance(report.longrepr, tuple):
            file, line, reason = report.longrepr
            location = f"{self._files.name(file)}:{line}"
        reason = self._files.message_of(error) if isinstance(error, _VERDICTS) else reason.removeprefix("Skipped: ")
        return ResultRecord(
            report.nodeid,
            "skipped",
            reason=self._files.message(reason) or None,
            cause=self._cause(_behind(error)),
            location=self._suite_location(error) or location,
        )

    def _cause(self, error: BaseException | None) -> CauseFields | None:
        return None if error is None else (type(error).__name__, self._files.message_of(error), self._location(error))

    def _location(self, error: BaseException | None) -> str | None:
        if isinstance(error, SyntaxError) and error.filename and (file := self._files.relative(error.filename)):
            return f"{file}:{error.lineno}"
        return self._suite_location(error)

    def _suite_location(self, error: BaseException | None) -> str | None:
        """The last line of the suite's code that the exception passed through."""
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__ if error is not None else None))):
            # A user's own checkout may hold a virtual environment.
            if (file := self._files.relative(frame.f_code.co_filename)) and "/site-packages/" not in file:
                return f"{file}:{line}"
        return None


def error_in(report: pytest.CollectReport) -> BaseException | None:
    """Only the process that collected has it."""
    call = getattr(report, "call", None)
    return call.excinfo.value if call and call.excinfo else None


def is_failure(error: BaseException | None) -> bool:
    return error is not None and not isinstance(error, (*_VERDICTS, pytest.exit.Exception, KeyboardInterrupt))


def raised_in(call: pytest.CallInfo[None]) -> BaseException | None:
    """For a skipped subtest, pytest-subtests makes an `excinfo` that can't be read."""
    try:
        return call.excinfo.value if call.excinfo else None
    except Exception:
        return None


def breaks_capture(error: BaseException) -> bool:
    """Once pytest has met its own capture closed, every later test of the process errs with it."""
    return isinstance(error, (ValueError, OSError)) and _modules_of(error)[-1:] == ["_pytest.capture"]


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


class UnittestCauses:
    """Recovers the exceptions that are lost between unittest and pytest."""

    def __init__(self) -> None:
        self._expected_failure: BaseException | None = None
        self._skip: SkipTest | None = None

    @contextmanager
    def watching(self, item: pytest.Item) -> Iterator[None]:
        add_expected_failure = getattr(item, "addExpectedFailure", None)
        if add_expected_failure is None:
            yield
            return

        def note_expected_failure(case: object, excinfo: Any, *args: Any, **kwargs: Any) -> None:
            self._expected_failure = excinfo[1] if isinstance(excinfo, tuple) else None
            add_expected_failure(case, excinfo, *args, **kwargs)

        def note_skip(skip: SkipTest, *args: object) -> None:
            Exception.__init__(skip, *args)
            self._skip = skip

        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(vars(item), "addExpectedFailure", note_expected_failure)
            if sys.version_info < (3, 11):  # it reports a skip only after the exception is gone
                patch.setattr(SkipTest, "__init__", note_skip)
            yield

    def error_of(self, raised: BaseException | None, reported: BaseException | None) -> BaseException | None:
        """From a phase's exception before and after its report was made."""
        # pytest swaps a SkipTest for a skip of its own, which has lost the context.
        error = raised if isinstance(raised, SkipTest) or reported is None else reported
        return None if error is None else self._original(error)

    def _original(self, error: BaseException) -> BaseException:
        """What the test raised, where `error` is pytest's stand-in. Nothing is kept, as frames hold GPU memory."""
        expected_failure, skip = self._expected_failure, self._skip
        self._expected_failure = self._skip = None
        if expected_failure is not None and isinstance(error, pytest.xfail.Exception):
            return expected_failure
        if isinstance(error, pytest.skip.Exception):
            if isinstance(error.__context__, SkipTest):
                return error.__context__
            if skip is not None and str(skip) == error.msg:
                return skip
        return error
