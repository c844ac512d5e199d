"""The plugin for a user's own pytest: write a journal for `farm import`, and change nothing about the run."""

from __future__ import annotations

import os
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from .causes import Details, describe_collection, describe_phase
from .events import EventWriter
from .layout import JOURNAL_FORMAT
from .naming import suite_files
from .plan import Plan, use_plan
from .recording import decides, weightier
from .unittest_causes import UnittestCauses

_DETAILS = "cuda_farm_details"
_DESELECTED = "cuda_farm_deselected"
_WHOLE = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("cuda-farm").addoption(
        "--farm-report",
        metavar="FILE",
        default="farm-report.jsonl",
        help="where to write the report for `farm import` (default: %(default)s)",
    )


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    use_plan(Plan(str(config.rootpath), [], [], [], [], None, [], {}, simulator=False))
    suite_files().start = config.rootpath
    config.pluginmanager.register(Describing(config))
    if not hasattr(config, "workerinput"):
        path = config.invocation_params.dir / os.path.expanduser(config.getoption("farm_report"))
        config.pluginmanager.register(Writing(path))


class Describing:
    """Where tests run: puts on each report what only this process can see. xdist carries it to the controller."""

    def __init__(self, config: pytest.Config) -> None:
        self._to_controller: dict[str, Any] = getattr(config, "workeroutput", {})
        self._unittest = UnittestCauses()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not report.passed:
            call = getattr(report, "call", None)
            vars(report)[_DETAILS] = describe_collection(report, call.excinfo.value if call and call.excinfo else None)
        return report

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._to_controller.setdefault(_DESELECTED, []).extend(item.nodeid for item in items)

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
            vars(report)[_DETAILS] = (report.outcome, describe_phase(report, error))
        return report


class Writing:
    """Writes each outcome as it is known, so that a killed pytest leaves a report of what it did."""

    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"")
        except OSError as error:
            raise pytest.UsageError(f"--farm-report: can't write {path}: {error.strerror}") from error
        self._journal = EventWriter(path)
        self._journal.emit("journal", format=JOURNAL_FORMAT, started=time.time())
        self._verdicts: dict[str, Details] = {}
        self._collected: set[str] = set()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            details = vars(report).pop(_DETAILS, None) or describe_collection(report, None)
            self._journal.emit("result", id=report.nodeid, collector=True, **details)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._journal.emit("collected", ids=[test for test in ids if test not in self._collected])
        self._collected.update(ids)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselect([item.nodeid for item in items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._deselect(getattr(node, "workeroutput", {}).get(_DESELECTED, []))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        made_as, details = vars(report).get(_DETAILS, (None, {}))
        if str(report.outcome) == "rerun":
            self._verdicts.pop(report.nodeid, None)
        elif decides(report):
            if made_as != report.outcome:
                details = describe_phase(report, None)
            known = self._verdicts.get(report.nodeid)
            verdict = self._verdicts[report.nodeid] = weightier(known, {**details, "duration": report.duration})
            self._journal.emit("result", id=report.nodeid, **verdict)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if exitstatus not in _WHOLE or self._collected - self._verdicts.keys():
            why = session.shouldfail or session.shouldstop or f"exit status {int(exitstatus)}"
            self._journal.emit("problem", text=f"pytest didn't run every test: {why}")
        self._journal.emit("end", stopped=False)

    def _deselect(self, ids: Sequence[str]) -> None:
        for test in ids:
            if test not in self._verdicts:
                self._verdicts[test] = {"outcome": "deselected"}
                self._journal.emit("result", id=test, outcome="deselected")
