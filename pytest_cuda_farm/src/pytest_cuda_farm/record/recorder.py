"""The recorder: one result for each test, from its phases, subtests and reruns."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import pytest

from ..journal import OutlineRecord, ResultRecord, followed_by
from ..outline import Work
from ..session import FarmSession
from ..work.tracker import WorkTracker
from .causes import Describer, UnittestCauses, raised_in
from .guards import Guards
from .subtests import SubtestTally, is_subtest

_PHASE = "cuda_farm_phase"
_FAILED_SUBTESTS = re.compile(r"contains \d+ failed subtests?")


class Recorder:
    """A plugin for each process that runs tests. A job or a report asks it for `result`.

    It only observes, so an error of its own in a test's hooks costs details and never the test.
    """

    def __init__(self, session: FarmSession, tracker: WorkTracker | None) -> None:
        self._files, self._tracker = session.files, tracker
        self._work: Work | None = None
        self.describe = Describer(session.files)
        self.verdict: ResultRecord | None = None
        """Of the running test's phases so far."""
        self.on_failure: Callable[[pytest.TestReport, ResultRecord], None] = lambda report, verdict: None
        """Is told at once, since the process may not live to the end of the test."""
        self._forced: ResultRecord | None = None
        self._subtests = SubtestTally(session.files)
        self._witness = _Witness()
        self._guards = Guards(session.files)
        self._unittest = UnittestCauses()
        self._found: list[pytest.Item] = []
        self._rerun_reasons: list[str | None] = []
        self._began = 0.0

    def result(self) -> ResultRecord | None:
        """Of the test that is ending, under pytest's id. None if no phase gave it an outcome."""
        if self.verdict is None:
            return None
        result, work = self.verdict, self._work
        if self._forced and result.outcome in ("passed", "xpassed"):
            result = replace(self._forced, outcome=result.outcome)
        elif self._rerun_reasons and result.outcome == "passed":
            tries = len(self._rerun_reasons) + 1
            result = replace(result, reason=f"Passed on try {tries}, after: {self._rerun_reasons[0]}")
        if subtests := self._subtests.total():
            work = replace(work or Work(), subtests=subtests)
        return self._guards.added_to(replace(result, duration=round(perf_counter() - self._began, 4), work=work))

    def collection_result(self, collector: pytest.Collector, report: pytest.CollectReport) -> ResultRecord:
        work = self._tracker.collection_work(self._files.name(collector.path)) if self._tracker else None
        return self._guards.added_to(replace(self.describe.collection(report), work=work))

    def new_outlines(self) -> list[OutlineRecord]:
        """Of the suite's files that were imported since the last call."""
        return list(map(OutlineRecord, self._tracker.take_outlines())) if self._tracker else []

    def deselected(self, session: pytest.Session) -> list[pytest.Item]:
        """Not every plugin that drops items calls `pytest_deselected`."""
        selected = set(session.items)
        return [item for item in self._found if item not in selected]

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(self._witness)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._found.append(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._files.settle()
        self._start_afresh()
        self._work, self._rerun_reasons, self._began = None, [], perf_counter()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self._start_afresh()  # for a rerun
        if self._tracker:
            with suppress(Exception):
                self._tracker.start(item)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        try:
            return (yield)
        finally:
            with suppress(Exception):
                self._work = self._tracker.finish(item) if self._tracker else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        with self._unittest.watching(item), self._subtests.watching(item):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        raised, unseen, calls = raised_in(call), self._witness.take(), self._witness.calls
        report = yield
        with suppress(Exception):
            error = self._unittest.error_of(unseen if raised is None else raised, raised_in(call))
            # Some plugins run the test again from this hook, and then the exception is no longer its last word.
            if error is not None and calls == self._witness.calls:
                phase, forced = self.describe.phase(report, error), self.describe.forced_pass(report, error)
                # On the report, because plugins copy reports and log them later or in another process.
                vars(report)[_PHASE] = (report.outcome, phase.as_json(), forced.as_json())
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        made_as, described, forced = vars(report).pop(_PHASE, (None, None, None))
        phase = ResultRecord.from_json(described) if described else None
        if str(report.outcome) == "rerun":
            self._rerun_reasons.append(phase.reason if phase else None)
            self._start_afresh()
            return
        if report.when in ("setup", "teardown") and report.passed and not forced:
            return
        if phase is None or made_as != report.outcome:
            phase = self.describe.phase(report, None)
        # After a set-up that was made to pass, the test still has to run.
        if forced and report.passed and report.when != "setup":
            self._forced = self._forced or ResultRecord.from_json(forced)
        if is_subtest(report):
            self._subtests.add(report, phase)
        if _decides(report) and not self._only_counts_subtests(report, phase):
            before, self.verdict = self.verdict, followed_by(self.verdict, phase)
            if report.failed and self.verdict is not before:
                self.on_failure(report, self.verdict)

    def _start_afresh(self) -> None:
        self.verdict, self._forced, self._subtests = None, None, SubtestTally(self._files)

    def _only_counts_subtests(self, report: pytest.TestReport, phase: ResultRecord) -> bool:
        return bool(self.verdict and not is_subtest(report) and _FAILED_SUBTESTS.fullmatch(phase.reason or ""))


class _Witness:
    """Its wrappers are the innermost, so it sees an exception that another plugin's wrapper then swallows."""

    def __init__(self) -> None:
        self.calls = 0
        self._error: BaseException | None = None

    def take(self) -> BaseException | None:
        error, self._error = self._error, None
        return error

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        self.calls += 1
        self._error = None
        if (error := (yield).exception) is not None:
            self._error = error

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_pyfunc_call(self) -> Generator[None, Any, None]:
        self._error = (yield).exception

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, Any, None]:
        self._error = (yield).exception


def _decides(report: pytest.TestReport) -> bool:
    if report.failed:
        return True
    if is_subtest(report) or report.when == "teardown":
        return False
    return report.when == "call" or report.skipped
