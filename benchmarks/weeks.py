"""The made-up suite as it changes from week to week, in reports like those that pytest wrote for it."""

import json
import random
import re
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.suites import Reports

# So each week renames one function in a hundred, which reads as a test lost and one gained, and moves one file.
_WEEKS_A_FUNCTION_LASTS, _WEEKS_A_FILE_LASTS, _WEEKS_A_REASON_LASTS = 100, 77, 10
_NUMBERED = re.compile(r"(.*_)(\d+)(\.py::.*_)(\d+)(\[.*)")
_FRAMES = 8


def write_report(file: Path, reports: Reports, week: int, *, broken: bool) -> Path:
    report = _loaded(reports.broken if broken else reports.healthy)
    tests = [test | {"nodeid": _id_in(week, test["nodeid"]), "call": _call(week, test)} for test in report["tests"]]
    file.write_text(json.dumps(report | {"collectors": [], "tests": tests}))
    return file


def traceback_like(shown: str) -> str:
    """Real ones run to kilobytes, and no two are alike, because they show their arguments' addresses."""
    frames = (
        f"self = <Buffer object at {random.getrandbits(47):#x}>, stream = <Stream {random.getrandbits(47):#x}>"
        f"\n\n    def copy_{depth}(self, stream):\n>       return self._copy(stream)\n\ncuda/core/_memory.py:{depth}0: "
        for depth in range(_FRAMES)
    )
    return "\n".join([*frames, shown])


@cache
def _loaded(file: Path) -> Any:
    return json.loads(file.read_text())


def _id_in(week: int, test: str) -> str:
    parts = _NUMBERED.fullmatch(test)
    assert parts
    folder, file, name, function, case = parts.groups()
    place = (week + int(file)) // _WEEKS_A_FILE_LASTS
    version = (week + int(function)) // _WEEKS_A_FUNCTION_LASTS
    return f"{folder}{file}_{place % 100}{name}{function}_{version % 100}{case}"


def _call(week: int, test: dict[str, Any]) -> dict[str, Any]:
    # Most take milliseconds and a few take seconds, as in cuda_core.
    call: dict[str, Any] = test["call"] | {"duration": random.lognormvariate(-4.5, 2)}
    if call["outcome"] == "failed":
        call["longrepr"] = traceback_like(call["longrepr"])
    elif call["outcome"] == "skipped":
        call["longrepr"] = call["longrepr"].replace("CUDA 13.1", f"CUDA 14.{week // _WEEKS_A_REASON_LASTS % 100}")
    return call
