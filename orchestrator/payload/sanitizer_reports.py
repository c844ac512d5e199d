"""Read compute-sanitizer's log, and turn its reports into the result of a test."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .sanitizer import PREFIX, PROGRAM
from .text import MESSAGE_LIMIT, TRACEBACK_LIMIT, shorten

_KILLED = "Error: process didn't terminate successfully"
_NO_ERROR = re.compile(
    rf"COMPUTE-SANITIZER$|[A-Z]+ SUMMARY:|(Error: )?Target application |{_KILLED}|(Warning|WARNING|Info|INFO)\b"
)
"""Anything else counts, so that an error of a kind unknown today isn't missed."""
_TOTAL = re.compile(r"ERROR SUMMARY: [1-9]")
_ADDRESS = re.compile(r"\+0x[0-9a-f]+| at 0x[0-9a-f]+")
_OWN_CALL = "gpu_health.py"


@dataclass(frozen=True)
class Report:
    lines: list[str]
    """Without their prefix. All but the first are indented."""

    @property
    def message(self) -> str:
        """The kind, kernel and source line, without the addresses that change from run to run."""
        place = [line.strip() for line in self.lines[1:2] if line.lstrip().startswith("at ")]
        return _ADDRESS.sub("", " ".join([self.lines[0].removeprefix("Error: ").rstrip("."), *place]))

    @property
    def is_error(self) -> bool:
        is_own_call = self.lines[0].startswith("Program hit") and any(_OWN_CALL in line for line in self.lines)
        return not (is_own_call or _NO_ERROR.match(self.lines[0]))


class SanitizerLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._has_errors = False
        self.was_killed = False
        """The process died by a signal, whose number the sanitizer gives as its own exit status."""
        self.warnings: list[Report] = []

    def take(self, size: int | None = None) -> list[Report]:
        """The errors that start between the last call and this size of the log, or its end."""
        reports = _parse(self._read(size))
        self.was_killed |= any(report.lines[0] == _KILLED for report in reports)
        self.warnings += [report for report in reports if report.lines[0].lower().startswith("warning")]
        self._has_errors |= any(not _NO_ERROR.match(report.lines[0]) for report in reports)
        # Options such as --print-level can leave the total as the only sign.
        return [it for it in reports if it.is_error or (not self._has_errors and _TOTAL.match(it.lines[0]))]

    def _read(self, size: int | None) -> str:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                data = file.read(-1 if size is None else max(0, size - self._offset))
                if data and not data.endswith(b"\n"):
                    data += file.readline()
        except FileNotFoundError:
            return ""
        self._offset += len(data)
        return data.decode("utf-8", "replace")


def _parse(text: str) -> list[Report]:
    reports: list[Report] = []
    for line in text.splitlines():
        line = line.removeprefix(PREFIX.rstrip()).removeprefix(" ").rstrip()
        if line and not line[0].isspace():
            reports.append(Report([line]))
        elif line and reports:
            reports[-1].lines.append(line)
    return reports


def as_text(reports: list[Report]) -> str:
    """Every thread of a faulty kernel has a report, so the first of each message stands for the rest."""
    counts = Counter(report.message for report in reports)
    parts = []
    for report in reports:
        if count := counts.pop(report.message, 0):
            more = [f"[and {count - 1} more like it]"] if count > 1 else []
            parts.append("\n".join([*(PREFIX + line for line in report.lines), *more]))
    return "\n\n".join(parts)


def with_errors(result: dict[str, Any], reports: list[Report], where: str = "") -> dict[str, Any]:
    """The sanitizer's message is nearer the cause than the launch failure that the test itself may have met."""
    reason = f"{PROGRAM}{where}: {reports[0].message}"
    traceback = "\n\n".join(filter(None, [shorten(as_text(reports), TRACEBACK_LIMIT), result.get("traceback")]))
    changed = {**result, "cause": None, "traceback": traceback}
    if result["outcome"] in ("crashed", "timeout"):
        reason += f". {result['reason']}"
    elif result["outcome"] not in ("failed", "error"):
        changed |= {"outcome": "failed", "location": None}
    return {**changed, "reason": shorten(reason, MESSAGE_LIMIT)}
