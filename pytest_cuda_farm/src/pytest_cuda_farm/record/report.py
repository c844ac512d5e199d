"""The file of `--farm-report`: results go from the process that ran the test to the one that writes."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from ..journal import (
    JOURNAL_FORMAT,
    CollectedRecord,
    EndRecord,
    HeaderRecord,
    OutlineRecord,
    ProblemRecord,
    RecordWriter,
    ResultRecord,
    followed_by,
    outweighs,
)
from ..session import FarmSession
from .causes import CRASH_PHASE, Describer
from .recorder import Recorder

# Results travel as JSON, because xdist can't send every string that an exception may hold.
_RESULT = "cuda_farm_result"
_FAILURE = "cuda_farm_failure"
_FROM_COLLECTION = "cuda_farm_collection"
_OUTLINES = "cuda_farm_outlines"
_WHOLE = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


class ResultSender:
    """Where tests run: puts each result on the test's last report, which xdist carries to the controller."""

    def __init__(
        self, config: pytest.Config, session: FarmSession, recorder: Recorder, writer: ReportWriter | None
    ) -> None:
        self._files = session.files
        self._recorder = recorder
        self._to_controller: dict[str, Any] = getattr(config, "workeroutput", {})
        self._send: Callable[[ResultRecord], None] = writer.record if writer else self._send_at_exit
        self._writer = writer
        recorder.on_failure = self._send_failure

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        for target in session.config.args if session.config.getoption("pyargs") else ():
            with suppress(Exception):  # pytest is about to report it
                self._files.add_package(target)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not report.passed:
            result = self._recorder.collection_result(collector, report)
            vars(report)[_RESULT] = result.as_json()
            self._send(result)  # xdist drops a report that reads like an earlier one, even of another module
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        selected = {item.nodeid for item in session.items}  # a plugin may have replaced an item by its copy
        for item in self._recorder.deselected(session):
            if item.nodeid not in selected:
                self._send(ResultRecord(item.nodeid, "deselected"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when in ("teardown", CRASH_PHASE) and (result := self._recorder.result()):
            vars(report)[_RESULT] = result.as_json()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        for record in self._recorder.new_outlines():
            if self._writer:
                self._writer.outline(record.outline.file, record)
            else:
                self._to_controller.setdefault(_OUTLINES, {})[record.outline.file] = record.as_json()

    def _send_failure(self, report: pytest.TestReport, verdict: ResultRecord) -> None:
        vars(report)[_FAILURE] = verdict.as_json()

    def _send_at_exit(self, result: ResultRecord) -> None:
        self._to_controller.setdefault(_FROM_COLLECTION, []).append(result.as_json())


class ReportWriter:
    """Writes each outcome as it is known, so that a killed pytest leaves a report of what it did."""

    def __init__(self, session: FarmSession, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"")
        except OSError as error:
            raise pytest.UsageError(f"--farm-report: can't write {path}: {error.strerror}") from error
        self._session = session
        self._journal = RecordWriter(path)
        self._journal.write(HeaderRecord(JOURNAL_FORMAT, time.time()))
        self._outcomes: dict[str, str] = {}
        self._collected: set[str] = set()
        self._outlined: set[str] = set()
        self._failures: dict[str, ResultRecord] = {}
        """Of the tests that have failed and not yet ended."""

    def record(self, result: ResultRecord) -> None:
        test = self._session.id_for(result.id)
        if outweighs(result.outcome, self._outcomes.get(test)):
            self._outcomes[test] = result.outcome
            self._journal.write(replace(result, id=test))

    def outline(self, file: str, record: OutlineRecord) -> None:
        self._outlined.add(file)
        self._journal.write(record)

    @pytest.hookimpl(tryfirst=True)
    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._session.id_for(item.nodeid)  # ids that look alike are numbered before any plugin reorders them

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if sent := vars(report).pop(_RESULT, None):
            self.record(ResultRecord.from_json(sent))
        elif not report.passed:
            self.record(Describer(self._session.files).collection(report))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        new = [test for test in map(self._session.id_for, ids) if test not in self._collected]
        self._collected.update(new)
        self._journal.write(CollectedRecord(new))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        for sent in getattr(node, "workeroutput", {}).get(_FROM_COLLECTION, ()):
            self.record(ResultRecord.from_json(sent))
        for file, sent in getattr(node, "workeroutput", {}).get(_OUTLINES, {}).items():
            if file not in self._outlined:
                self.outline(file, OutlineRecord.from_json(sent))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        failure = vars(report).pop(_FAILURE, None)
        if sent := vars(report).pop(_RESULT, None):
            self._failures.pop(report.nodeid, None)
            self.record(ResultRecord.from_json(sent))
        elif report.when == CRASH_PHASE and report.failed:  # xdist's report for a worker that died
            crash = Describer(self._session.files).phase(report, None)
            self.record(followed_by(self._failures.pop(report.nodeid, None), crash))
        elif failure:
            result = self._failures[report.nodeid] = ResultRecord.from_json(failure)
            # It stands if pytest ends here, and otherwise the test's result replaces it.
            if outweighs(result.outcome, self._outcomes.get(test := self._session.id_for(result.id))):
                self._journal.write(replace(result, id=test))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if exitstatus not in _WHOLE or self._collected - self._outcomes.keys():
            why = session.shouldfail or session.shouldstop or f"exit status {int(exitstatus)}"
            self._journal.write(ProblemRecord(f"pytest didn't run every test: {why}"))
        self._journal.write(EndRecord(stopped=False))

    def pytest_unconfigure(self) -> None:
        self._journal.close()
