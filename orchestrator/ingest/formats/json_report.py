"""Reads a report of pytest-json-report, and corrects what that plugin gets wrong."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, NotRequired, Required

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from orchestrator.ingest.formats import longrepr
from orchestrator.ingest.merge import merge_results
from orchestrator.ingest.text import NotAReport, parse_json
from orchestrator.model.results import FAILING, Account, Outcome, Result

_Seconds = Annotated[float, Field(allow_inf_nan=False, gt=-1e10, lt=1e10)]
_OWN_START = re.compile(
    r'\s*+\{\s*+(?:"created"\s*+:\s*+\d++\.\d*+(?:,\s*+"duration"|.{0,12}\Z)|"collectors"\s*+:\s*+\[)'
)
_TEST_LIST = re.compile(r'"tests"\s*+:\s*+\[')
_FAILED_SUBTEST = re.compile(r"(?:^| |\[\d+m)SUBFAIL(?:ED)?\b", re.MULTILINE)
_UNFINISHED_EXITS = {
    2: "pytest was interrupted (exit 2).",
    3: "pytest stopped with an internal error (exit 3).",
    4: "pytest refused its arguments (exit 4).",
}


class _Crash(TypedDict):
    path: str
    lineno: int | None
    message: str


class _Stage(TypedDict, total=False):
    outcome: Required[str]
    duration: _Seconds
    crash: _Crash
    longrepr: str
    stdout: str


_ABSENT = _Stage(outcome="")

_Test = TypedDict(
    "_Test",
    {
        "nodeid": Required[str],
        "outcome": Required[str],
        "setup": _Stage,
        "call": _Stage,
        "teardown": _Stage,
        "???": _Stage,
    },
    total=False,
)


class _Collected(TypedDict):
    nodeid: str
    lineno: NotRequired[int | None]
    """Only tests have the key; modules and classes don't."""
    deselected: NotRequired[bool]


class _Collector(TypedDict):
    nodeid: str
    outcome: str
    result: NotRequired[list[_Collected]]
    longrepr: NotRequired[str]


class _Summary(TypedDict, total=False):
    total: int
    collected: int
    deselected: int


class _Report(TypedDict, total=False):
    created: _Seconds
    duration: _Seconds
    exitcode: int
    root: str
    summary: _Summary
    collectors: Annotated[list[_Collector], Field(fail_fast=True)]
    tests: Annotated[list[_Test], Field(fail_fast=True)]


@cache
def _shape() -> TypeAdapter[_Report]:
    return TypeAdapter(_Report)


def recognises(text: str) -> bool:
    if _OWN_START.match(text):
        return True
    return bool(re.match(r"\s*+\{", text) and ('"nodeid"' in text or '"exitcode"' in text) and _TEST_LIST.search(text))


def read(text: str) -> Account:
    report = parse_json(text, _shape(), "pytest JSON report")
    if "tests" not in report:
        raise NotAReport("the JSON lists no tests; write it with pytest --json-report, without --json-report-summary")
    root = report.get("root", "")
    tests = [_result(test, root) for test in report["tests"]]
    collected = merge_results(_collector_results(report, root), ())
    results = tests + collected
    return Account(results, list(_problems(report, results)), _started_at(report))


def _result(test: _Test, root: str) -> Result:
    setup, call, teardown = test.get("setup", _ABSENT), test.get("call", _ABSENT), test.get("teardown", _ABSENT)
    duration = max(setup.get("duration", 0.0) + call.get("duration", 0.0) + teardown.get("duration", 0.0), 0.0)
    if test["outcome"] == setup["outcome"] == call["outcome"] == teardown["outcome"] == "passed":
        return Result(test["nodeid"], Outcome.PASSED, None, None, duration)
    return (_failure(test, root) or _judge(test, root))._replace(duration=duration)


def _failure(test: _Test, root: str) -> Result | None:
    """The plugin's own outcome is that of the last stage that didn't pass, so the stages decide."""
    name, word = test["nodeid"], test["outcome"]
    setup, call, teardown = test.get("setup"), test.get("call"), test.get("teardown")
    failures = [(test.get("???"), Outcome.CRASHED), (call, Outcome.FAILED)]
    for stage, outcome in [*failures, (setup, Outcome.ERROR), (teardown, Outcome.ERROR)]:
        if stage and stage["outcome"] == "failed":
            return longrepr.failure(name, outcome, *_details(stage, root))
    # A later report overwrites a subtest's stage, but pytest's line on it can land in the test's captured output.
    if call and word.startswith("subtests") and _FAILED_SUBTEST.search(call.get("stdout", "")):
        return Result(name, Outcome.FAILED, "a subtest failed")
    if word in ("failed", "error", "subtests failed"):
        return Result(name, Outcome.ERROR if word == "error" else Outcome.FAILED, "a subtest failed" if call else None)
    return None


def _judge(test: _Test, root: str) -> Result:
    name, word = test["nodeid"], test["outcome"]
    setup, call, teardown = test.get("setup"), test.get("call"), test.get("teardown")
    # A skip in the teardown comes too late: the test has run.
    for stage in (setup, call):
        if stage and stage["outcome"] == "skipped":
            message, text, location = _details(stage, root)
            if word == "xfailed" or "crash" in stage:
                return longrepr.xfailure(name, None, message, text, location)
            return longrepr.skipped(name, text, root)
    cut_between_subtests = word.startswith("subtests") and not teardown
    if call and call["outcome"] == "passed" and not cut_between_subtests:
        return Result(name, Outcome.XPASSED if word == "xpassed" else Outcome.PASSED)
    if not (setup or call or teardown) and word in ("passed", "skipped", "xfailed", "xpassed"):
        return Result(name, Outcome(word))
    return Result(name, Outcome.NOT_RUN)


def _details(stage: _Stage, root: str) -> tuple[str | None, str, str | None]:
    text = longrepr.without_worker_line(stage.get("longrepr", ""))
    if crash := stage.get("crash"):
        return crash["message"], text, longrepr.place(crash["path"], crash["lineno"], root)
    return None, text, longrepr.last_place(text, root)


def _collector_results(report: _Report, root: str) -> Iterator[Result]:
    reported = {test["nodeid"] for test in report["tests"]}
    for collector in report.get("collectors", ()):
        name, text = collector["nodeid"] or ".", collector.get("longrepr", "")
        if collector["outcome"] == "failed":
            error = longrepr.failure(name, Outcome.ERROR, None, text, longrepr.last_place(text, root))
            yield error._replace(collector=True)
        elif collector["outcome"] == "skipped":
            yield longrepr.skipped(name, text, root)._replace(collector=True)
        for item in collector.get("result", ()):
            if "lineno" in item and item["nodeid"] not in reported:
                if item.get("deselected"):
                    yield Result(item["nodeid"], Outcome.DESELECTED)
                elif _unreported(report) > 0:  # Otherwise the command line named other tests of this module.
                    yield Result(item["nodeid"], Outcome.NOT_RUN)


def _unreported(report: _Report) -> int:
    summary = report.get("summary", {})
    return summary.get("collected", 0) - summary.get("deselected", 0) - len(report["tests"])


def _problems(report: _Report, results: list[Result]) -> Iterator[str]:
    if report.get("exitcode") in _UNFINISHED_EXITS:
        yield _UNFINISHED_EXITS[report["exitcode"]]
    # A test that pytest.exit() or --setup-only kept from running is listed, and even called passed.
    if unreported := max(_unreported(report), sum(result.outcome is Outcome.NOT_RUN for result in results)):
        yield f"{unreported:,} of the collected tests have no outcome."
    unexplained = report.get("exitcode") == 1 and not any(result.outcome in FAILING for result in results)
    if unexplained and any(test["outcome"].startswith("subtests") for test in report["tests"]):
        yield "pytest exited 1, but its JSON report hides which subtest failed; import the JUnit XML."


def _started_at(report: _Report) -> datetime | None:
    if "created" not in report:
        return None
    return datetime.fromtimestamp(max(report["created"] - report.get("duration", 0.0), 0), UTC)
