"""The recorder: one result for each test, from its phases, subtests and reruns."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace
from time import perf_counter

import pytest

from ..journal import OutlineRecord, ResultRecord, outweighs
from ..outline import Work
from ..session import FarmSession
from ..work.tracker import WorkTracker
from .causes import Describer, UnittestCauses

_PHASE = "cuda_farm_phase"


class Recorder:
    """A plugin for each process that runs tests. It only observes; a job or a report asks it for `result`."""

    def __init__(self, session: FarmSession, tracker: WorkTracker | None) -> None:
        self._files, self._tracker = session.files, tracker
        self._work: Work | None = None
        self.describe = Describer(session.files)
        self.verdict: ResultRecord | None = None
        """The weightiest phase of the running test so far."""
        self._unittest = UnittestCauses()
        self._found: list[pytest.Item] = []
        self._rerun_reasons: list[str | None] = []
        self._began = 0.0

    def result(self) -> ResultRecord | None:
        """Of the test that is ending, under pytest's id. None if no phase gave it an outcome."""
        if self.verdict is None:
            return None
        reason = self.verdict.reason
        if self._rerun_reasons and self.verdict.outcome == "passed":
            reason = f"Passed on try {len(self._rerun_reasons) + 1}, after: {self._rerun_reasons[0]}"
        return replace(self.verdict, reason=reason, duration=round(perf_counter() - self._began, 4), work=self._work)

    def collection_result(self, collector: pytest.Collector, report: pytest.CollectReport) -> ResultRecord:
        work = self._tracker.collection_work(self._files.name(collector.path)) if self._tracker else None
        return replace(self.describe.collection(report), work=work)

    def new_outlines(self) -> list[OutlineRecord]:
        """Of the suite's files that were imported since the last call."""
        return list(map(OutlineRecord, self._tracker.take_outlines())) if self._tracker else []

    def deselected(self, session: pytest.Session) -> list[pytest.Item]:
        """Not every plugin that drops items calls `pytest_deselected`."""
        selected = set(session.items)
        return [item for item in self._found if item not in selected]

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._found.append(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self.verdict, self._work, self._rerun_reasons, self._began = None, None, [], perf_counter()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self.verdict = None  # a rerun starts afresh
        if self._tracker:
            self._tracker.start(item)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        try:
            return (yield)
        finally:
            self._work = self._tracker.finish(item) if self._tracker else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        with self._unittest.watching(item):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        raised = call.excinfo
        report = yield
        if (error := self._unittest.error_of(raised, call.excinfo)) is not None:
            # On the report, because plugins copy reports and log them later or in another process.
            vars(report)[_PHASE] = (report.outcome, self.describe.phase(report, error).as_json())
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        made_as, described = vars(report).pop(_PHASE, (None, None))
        phase = ResultRecord.from_json(described) if described else None
        if str(report.outcome) == "rerun":
            self._rerun_reasons.append(phase.reason if phase else None)
            self.verdict = None
        elif _decides(report):
            if phase is None or made_as != report.outcome:
                phase = self.describe.phase(report, None)
            if outweighs(phase.outcome, self.verdict.outcome if self.verdict else None):
                self.verdict = phase


def _decides(report: pytest.TestReport) -> bool:
    if report.failed:
        return True
    if type(report).__name__.lower() == "subtestreport":  # pytest's own class, and that of pytest-subtests
        return False
    if report.when == "teardown":
        return False
    return report.when == "call" or report.skipped
