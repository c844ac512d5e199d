"""The plugin's part in running tests: one result for each, from its phases, subtests and reruns."""

from __future__ import annotations

from collections.abc import Generator
from time import perf_counter
from typing import Any

import pytest

from .causes import Details, breaks_capture, describe_escape, describe_phase
from .events import own_events
from .gpu_health import GpuHealth
from .lifetime import forget_stacks
from .naming import id_of
from .plan import own_plan
from .sanitizer import PROGRAM, LogMarker
from .unittest_causes import UnittestCauses

_WEIGHT = {"passed": 0, "xpassed": 1, "skipped": 1, "xfailed": 1, "error": 2, "failed": 3, "timeout": 4, "crashed": 5}


def weightier(known: Details | None, new: Details) -> Details:
    """Of two that weigh the same the first stands, as it is nearer the root cause."""
    return new if known is None or _WEIGHT[new["outcome"]] > _WEIGHT[known["outcome"]] else known


class Recording:
    def __init__(self, marker: LogMarker | None) -> None:
        self._marker = marker
        self._events = own_events()
        self._gpu = None if own_plan().simulator else GpuHealth(synchronize=marker is not None)
        self._unittest = UnittestCauses()
        self._verdict: Details | None = None
        self._reruns: list[Details] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._verdict, self._reruns = None, []
        forget_stacks()
        if self._marker:
            self._marker.mark()
        self._events.emit("start", id=id_of(item))
        began = perf_counter()
        try:
            return (yield)
        except (pytest.exit.Exception, KeyboardInterrupt) as error:
            self._verdict = describe_escape("crashed", "The test ended pytest", error)
            self._retire(item, f"{id_of(item)} ended pytest")
            raise
        except Exception as error:
            # Such as a report that xdist can't send. Raising it would take the other workers down too.
            self._verdict = self._verdict or describe_escape("error", "pytest failed on this test", error)
            self._retire(item, f"pytest failed on {id_of(item)}: {error!r}")
            return True
        finally:
            self._conclude(item, perf_counter() - began)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Generator[None]:
        self._verdict = None  # a rerun starts afresh
        self._events.emit("phase", name="setup")
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        self._events.emit("phase", name="call")
        with self._unittest.watching(item):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        self._events.emit("phase", name="teardown")
        return (yield)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        """pytest-timeout's thread method ends the process, which would look like a crash."""
        self._events.emit("timer", seconds=settings.timeout)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        raised = call.excinfo
        report = yield
        if raised and breaks_capture(raised.value) and not item.session.shouldstop:
            self._retire(item, f"{id_of(item)} closed the files in which pytest captures output")
        if (error := self._unittest.error_of(raised, call.excinfo)) is not None:
            # On the report, because plugins copy reports and log them later or in another process.
            vars(report)["farm_details"] = (report.outcome, describe_phase(report, error))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        made_as, details = vars(report).pop("farm_details", (None, {}))
        if str(report.outcome) == "rerun":
            self._reruns.append(details)
        elif decides(report):
            details = details if made_as == report.outcome else describe_phase(report, None)
            self._verdict = weightier(self._verdict, details)

    def _conclude(self, item: pytest.Item, duration: float) -> None:
        if self._verdict is None:
            self._events.emit("idle")
            return
        result = {name: value for name, value in self._verdict.items() if value is not None}
        if self._reruns and result["outcome"] == "passed":
            result["reason"] = f"Passed on try {len(self._reruns) + 1}, after: {self._reruns[0].get('reason')}"
        fault = self._gpu and self._gpu.fault()
        if fault:
            result.setdefault("reason", f"Left its process with {fault}")
            self._retire(item, f"{id_of(item)} left its process with {fault}", gpu_fault=id_of(item))
        if self._marker:
            self._marker.mark()
            if self._marker.is_full() and not fault:
                self._retire(item, f"{PROGRAM} reached its --print-limit during {id_of(item)}")
        self._events.emit("result", id=id_of(item), duration=round(duration, 4), **result)

    def _retire(self, item: pytest.Item, why: str, gpu_fault: str | None = None) -> None:
        """This process runs no further test."""
        why = why.encode("ascii", "backslashreplace").decode()
        item.session.shouldstop = why
        self._events.emit("retired", why=why, gpu_fault=gpu_fault)


def decides(report: pytest.TestReport) -> bool:
    if report.failed:
        return True
    if type(report).__name__.lower() == "subtestreport":  # pytest's own class, and that of pytest-subtests
        return False
    if report.when == "teardown":
        return False
    return report.when == "call" or report.skipped
