"""Puts each process that runs tests under a compute-sanitizer of its own, and reads that sanitizer's log.

A report doesn't name its process, so one sanitizer around all of xdist's workers couldn't tell their tests apart.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_cuda_farm.journal import (
    MESSAGE_LIMIT,
    TRACEBACK_LIMIT,
    ResultRecord,
    shorten,
)

PROGRAM = "compute-sanitizer"
WHEEL = "nvidia-cuda-sanitizer-api>=13.4.92"
"""Earlier wheels lack the helpers through which it starts a program."""
LOG_SUFFIX = ".sanitizer"
PREFIX = "========= "

_DEFAULTS = {
    "--require-cuda-init": "no",  # a worker may get only tests that need no GPU
    "--launch-timeout": "0",
    "--print-limit": "2000",
}
_TAKEN_OVER = ("--log-file", "--prefix", "--error-exitcode")
_KILLED = "Error: process didn't terminate successfully"
_NO_ERROR = re.compile(
    rf"COMPUTE-SANITIZER$|[A-Z]+ SUMMARY:|(Error: )?Target application |{_KILLED}|(Warning|WARNING|Info|INFO)\b"
)
"""Anything else counts, so that an error of a kind unknown today isn't missed."""
_TOTAL = re.compile(r"ERROR SUMMARY: [1-9]")
_ADDRESS = re.compile(r"\+0x[0-9a-f]+| at 0x[0-9a-f]+")
_OWN_CALL = "gpu_health.py"


def place_in(wrapper: list[str]) -> int | None:
    """Which word of a wrapper is the sanitizer. It may follow another command, such as `env`."""
    return next((place for place, word in enumerate(wrapper) if Path(word).stem == PROGRAM), None)


def find_program(word: str, env: Mapping[str, str], start: Path) -> str | None:
    if os.path.dirname(word):
        return shutil.which(str(start / word))
    homes = [env[name] for name in ("CUDA_HOME", "CUDA_PATH") if env.get(name)]
    folders = [
        env.get("PATH", os.defpath),
        *(os.path.join(home, folder) for home in homes for folder in (PROGRAM, "bin")),
        *(os.path.join(packages, "nvidia", "cu13", PROGRAM) for packages in sys.path),
    ]
    return shutil.which(word, path=os.pathsep.join(folders))


def completed(wrapper: list[str], place: int, program: str) -> list[str]:
    """With the program's path, and the farm's defaults for the options that the wrapper leaves open."""
    options = wrapper[place + 1 :]
    defaults = [f"{name}={value}" for name, value in _DEFAULTS.items() if _value_of(name, options) is None]
    return [*wrapper[:place], program, *defaults, *options]


def logging_to(log: Path, wrapper: list[str]) -> list[str]:
    """The log alone tells of errors: an exit status would report again those that tests have taken."""
    kept, words = [], iter(wrapper)
    for word in words:
        if word in _TAKEN_OVER:
            next(words, None)
        elif word.partition("=")[0] not in _TAKEN_OVER:
            kept.append(word)
    after = (place_in(kept) or 0) + 1
    return [*kept[:after], "--log-file=" + str(log).replace("%", "%%"), *kept[after:]]


def log_of(worker: str | None, folder: Path) -> Path:
    return folder / f"{worker or 'main'}{LOG_SUFFIX}"


def print_limit(wrapper: list[str]) -> int:
    return int(_value_of("--print-limit", wrapper) or 0)


def _value_of(name: str, words: list[str]) -> str | None:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.partition("=")[0] == name:
            return word.partition("=")[2] or following
    return None


@dataclass(frozen=True)
class SanitizerReport:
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
        self.warnings: list[SanitizerReport] = []

    def take(self, size: int | None = None) -> list[SanitizerReport]:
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


def _parse(text: str) -> list[SanitizerReport]:
    reports: list[SanitizerReport] = []
    for line in text.splitlines():
        line = line.removeprefix(PREFIX.rstrip()).removeprefix(" ").rstrip()
        if line and not line[0].isspace():
            reports.append(SanitizerReport([line]))
        elif line and reports:
            reports[-1].lines.append(line)
    return reports


def as_text(reports: list[SanitizerReport]) -> str:
    """Every thread of a faulty kernel has a report, so the first of each message stands for the rest."""
    counts = Counter(report.message for report in reports)
    parts = []
    for report in reports:
        if count := counts.pop(report.message, 0):
            more = [f"[and {count - 1} more like it]"] if count > 1 else []
            parts.append("\n".join([*(PREFIX + line for line in report.lines), *more]))
    return "\n\n".join(parts)


def with_errors(result: ResultRecord, reports: list[SanitizerReport], where: str = "") -> ResultRecord:
    """The sanitizer's message is nearer the cause than the launch failure that the test itself may have met."""
    reason = f"{PROGRAM}{where}: {reports[0].message}"
    text = "\n\n".join(filter(None, [shorten(as_text(reports), TRACEBACK_LIMIT), result.traceback]))
    if result.outcome in ("crashed", "timeout"):
        reason += f". {result.reason}"
    elif result.outcome not in ("failed", "error"):
        result = replace(result, outcome="failed", location=None)
    return replace(result, reason=shorten(reason, MESSAGE_LIMIT), cause=None, traceback=text)
