"""A job's hooks around each test: tells the runner where it is, checks the GPU, and sends the recorder's result."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pytest

from pytest_cuda_farm.journal import FAILING, ResultRecord, followed_by
from pytest_cuda_farm.record.causes import breaks_capture, is_failure, raised_in
from pytest_cuda_farm.record.recorder import Recorder

from ..events import (
    FailureSeen,
    Idle,
    NodeStarted,
    PhaseStarted,
    Retired,
    TimerSet,
)
from ..sanitizer import PROGRAM
from .gpu_health import GpuHealth
from .state import JobSession, LogMarker


class ExecutionHooks:
    """Registered after the recorder, so that its wrappers enclose the recorder's."""

    def __init__(self, job: JobSession, recorder: Recorder, marker: LogMarker | None) -> None:
        self._job = job
        self._events = job.events
        self._recorder = recorder
        self._marker = marker
        self._gpu = None if job.plan.simulator else GpuHealth(synchronize=marker is not None)
        self._unreported: ResultRecord | None = None
        """The test's result if it ended now, between an exception and its report. Some hooks end the process there."""
        recorder.on_failure = lambda report, verdict: self._send_failure()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        test, recorder = self._job.id_of(item), self._recorder
        self._job.forget_stacks()
        if self._marker:
            self._marker.mark()
        self._events.write(NodeStarted(test))
        try:
            return (yield)
        except (pytest.exit.Exception, KeyboardInterrupt) as error:
            ending = recorder.describe.escape(item, "crashed", "The test ended pytest", error)
            recorder.verdict = followed_by(self._unreported or recorder.verdict, ending)
            self._retire(item, f"{test} ended pytest")
            raise
        except Exception as error:
            # Such as a report that xdist can't send. Raising it would take the other workers down too.
            if recorder.verdict is None:
                recorder.verdict = recorder.describe.escape(item, "error", "pytest failed on this test", error)
            self._retire(item, f"pytest failed on {test}: {error!r}")
            return True
        finally:
            self._unreported = None
            self._conclude(item, test)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Generator[None]:
        self._events.write(PhaseStarted("setup"))
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None]:
        self._events.write(PhaseStarted("call"))
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        self._events.write(PhaseStarted("teardown"))
        return (yield)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        """pytest-timeout's thread method ends the process, which would look like a crash."""
        self._events.write(TimerSet(settings.timeout))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        raised = raised_in(call)
        # pytest keeps a TestCase's exceptions aside until one of its own hooks has run.
        kept_aside = getattr(item, "_excinfo", None)
        with suppress(Exception):
            self._note_exception(item, kept_aside[0].value if kept_aside else raised)
        report = yield
        if raised is not None and breaks_capture(raised) and not item.session.shouldstop:
            self._retire(item, f"{self._job.id_of(item)} closed the files in which pytest captures output")
        return report

    @pytest.hookimpl(hookwrapper=True, trylast=True, specname="pytest_runtest_call")
    def pytest_runtest_call_innermost(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._note_exception(item, (yield).exception)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self) -> None:
        if self._unreported:
            self._send_failure()

    def _note_exception(self, item: pytest.Item, error: BaseException | None) -> None:
        if error is not None and is_failure(error) and not self._unreported:
            with suppress(Exception):
                failure = self._recorder.describe.escape(item, "failed", None, error)
                self._unreported = followed_by(self._recorder.verdict, failure)
                self._events.write(FailureSeen(self._unreported.as_json()))

    def _send_failure(self) -> None:
        verdict, self._unreported = self._recorder.verdict, None
        self._events.write(FailureSeen(verdict.as_json() if verdict and verdict.outcome in FAILING else None))

    def _conclude(self, item: pytest.Item, test: str) -> None:
        self._job.send_outlines(self._recorder.new_outlines())
        if (result := self._recorder.result()) is None:
            self._events.write(Idle())
            return
        fault = self._gpu and self._gpu.fault()
        if fault:
            result = _with_fault(result, fault)
            self._retire(item, f"{test} left its process with {fault}", gpu_fault=test)
        if self._marker:
            self._marker.mark()
            if self._marker.is_full() and not fault:
                self._retire(item, f"{PROGRAM} reached its --print-limit during {test}")
        self._events.write(replace(result, id=test))

    def _retire(self, item: pytest.Item, why: str, gpu_fault: str | None = None) -> None:
        """This process runs no further test."""
        why = why.encode("ascii", "backslashreplace").decode()
        item.session.shouldstop = why
        self._events.write(Retired(why, gpu_fault))


def _with_fault(result: ResultRecord, fault: str) -> ResultRecord:
    """Under plain pytest the next tests would fail. A fresh process spares them, so this one has to."""
    if result.outcome not in ("passed", "xpassed", "skipped") and fault in f"{result.reason} {result.cause}":
        return result  # the test has met the error itself, and failed or xfailed with it
    failure = ResultRecord(result.id, "failed", f"Left its process with {fault}")
    return replace(followed_by(result, failure), duration=result.duration, work=result.work)
