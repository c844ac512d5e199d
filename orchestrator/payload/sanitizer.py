"""Put each process that runs tests under a compute-sanitizer of its own, with a log of its own.

A report doesn't name its process, so one sanitizer around all of xdist's workers couldn't tell their tests apart.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from .events import own_events

PROGRAM = "compute-sanitizer"
WHEEL = "nvidia-cuda-sanitizer-api>=13.4.92"
"""Earlier wheels lack the helpers through which it starts a program."""
LOG_SUFFIX = ".sanitizer"
PREFIX = "========= "

_DEFAULTS = {
    "--report-api-errors": "no",  # tests provoke them on purpose
    "--require-cuda-init": "no",  # a worker may get only tests that need no GPU
    "--launch-timeout": "0",
    "--print-limit": "2000",
}
_TAKEN_OVER = ("--log-file", "--prefix", "--error-exitcode")
_END_OF_REPORT = f"{PREFIX}\n"
_fstat, _read = os.fstat, os.read  # tests patch `os`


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


def _value_of(name: str, words: list[str]) -> str | None:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.partition("=")[0] == name:
            return word.partition("=")[2] or following
    return None


class LogMarker:
    """In a process that runs tests: tells the runner how long the log is where a test or an import starts and ends."""

    def __init__(self, worker: str | None, wrapper: list[str]) -> None:
        self._events = own_events()
        self._limit = int(_value_of("--print-limit", wrapper) or 0)
        self._size = self._reports = 0
        self._descriptor: int | None = None
        try:
            self._descriptor = os.open(
                log_of(worker, self._events.path.parent), os.O_RDONLY | getattr(os, "O_BINARY", 0)
            )
        except FileNotFoundError:
            self._events.emit("problem", text=f"Tests ran in a process for which {PROGRAM} wrote no log")

    def mark(self) -> None:
        if self._descriptor is not None and (grown := _fstat(self._descriptor).st_size - self._size):
            data = _read(self._descriptor, grown)
            self._size += len(data)
            self._reports += data.replace(b"\r", b"").count(_END_OF_REPORT.encode())
            self._events.emit("mark", size=self._size)

    def is_full(self) -> bool:
        """The sanitizer prints no more errors, so a later test's would go unseen."""
        return 0 < self._limit <= self._reports
