"""Append-only files of JSON lines: one process writes each, and the runner follows it."""

from __future__ import annotations

import json
import os
from functools import cache, partial
from pathlib import Path
from typing import Any

from .layout import EVENTS_SUFFIX, ROUND_VARIABLE

Event = dict[str, Any]

# Bound now, because tests patch `os` and `json`, and wrapped, because pyfakefs swaps such functions in every module.
_write, _getpid = partial(os.write), os.getpid
_encode = json.JSONEncoder(separators=(",", ":"), default=repr).encode


def as_line(event: Event) -> bytes:
    return _encode(event).encode("ascii") + b"\n"


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[_write(descriptor, data) :]


def open_for_appending(path: Path) -> int:
    """A bare descriptor: nothing is buffered when the process dies, and no ResourceWarning can fail a test."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0), 0o644)


class EventWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = open_for_appending(path)
        self._pid = _getpid()

    def emit(self, kind: str, **fields: Any) -> None:
        if _getpid() == self._pid:  # a test's fork doesn't speak for the worker
            write_all(self._descriptor, as_line({"kind": kind, **fields}))


@cache
def own_events() -> EventWriter:
    """The event file of this pytest process."""
    return EventWriter(Path(os.environ[ROUND_VARIABLE], f"{os.getpid()}{EVENTS_SUFFIX}"))


class EventTail:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def read(self) -> list[Event]:
        """The whole lines that were appended since the last call."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset)
                lines = file.readlines()
        except FileNotFoundError:
            return []
        if lines and not lines[-1].endswith(b"\n"):
            lines.pop()
        self._offset += sum(map(len, lines))
        return [json.loads(line) for line in lines]
