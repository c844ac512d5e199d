"""Writes the journal, the runner's standard output, with the values of a suite's `pass_env` masked."""

from __future__ import annotations

import base64
import codecs
import gzip
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pytest_cuda_farm.journal import (
    LogRecord,
    Record,
    ReportRecord,
    as_line,
    write_all,
)

CHUNK = 6_000
"""Bytes of text or report in one record."""
_LOG_LIMIT = 16 * 2**20
_LOG_END = 2**18
MASK = "***"
_SHORTEST = 8
"""Shorter values are switches such as `1` or `true`, and masking those would garble everything."""
_NAMES_AND_FACTS = frozenset({"kind", "id", "ids", "outcome", "name", "facts", "data"})
"""Tests are found again by their ids, and claims are checked against the facts."""


class Secrets:
    def __init__(self, variables: Iterable[str]) -> None:
        values = (os.environ.get(name, "").strip() for name in variables)
        spellings = {text for value in values if len(value) >= _SHORTEST for text in (value, repr(value)[1:-1])}
        self._texts = sorted(spellings, key=len, reverse=True)

    def masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self.masked_fields(value)
        if isinstance(value, (list, tuple)):
            return [self.masked(item) for item in value]
        for text in self._texts if isinstance(value, str) else ():
            value = value.replace(text, MASK)
        return value

    def masked_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not self._texts:
            return fields
        return {name: value if name in _NAMES_AND_FACTS else self.masked(value) for name, value in fields.items()}

    def masked_report(self, raw: bytes) -> bytes:
        for text in self._texts:
            raw = raw.replace(json.dumps(text)[1:-1].encode(), MASK.encode())
        return raw


class JournalWriter:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.broken = False
        """Nobody reads any more."""
        self.size = 0
        self._waiting: list[bytes] = []

    def write(self, record: Record) -> None:
        self._waiting.append(as_line(self._secrets.masked_fields(record.as_dict())))
        self.size += len(self._waiting[-1])

    def flush(self) -> None:
        data, self._waiting = b"".join(self._waiting), []
        try:
            write_all(1, data)
        except OSError:
            self.broken = True

    def log(self, text: str) -> None:
        text = self._secrets.masked(text)  # first, since a secret may span two records
        for start in range(0, len(text), CHUNK):
            self.write(LogRecord(text[start : start + CHUNK]))

    def say(self, text: str) -> None:
        self.log(f"\nfarm: {text}\n")

    def report(self, number: int, raw: bytes) -> None:
        packed = gzip.compress(self._secrets.masked_report(raw), compresslevel=3, mtime=0)
        for start in range(0, len(packed), CHUNK):
            self.write(ReportRecord(number, base64.b64encode(packed[start : start + CHUNK]).decode()))


class OutputRelay:
    """Copies a child's output into the journal. Of an endless one it keeps the start and the end."""

    def __init__(self, path: Path, journal: JournalWriter) -> None:
        path.touch()
        self.path = path
        self._journal = journal
        self._offset = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.end = ""

    def advance(self) -> None:
        self._copy(max(0, _LOG_LIMIT - self._offset))

    def finish(self) -> None:
        self.advance()
        if (left_out := self.path.stat().st_size - _LOG_END - self._offset) > 0:
            self._journal.say(f"{left_out} bytes of output are left out here.")
            self._offset += left_out
        self._copy(_LOG_END)

    def last_error(self) -> str:
        """The line most likely to say what went wrong."""
        lines = [line.strip() for line in self.end.splitlines() if line.strip()]
        errors = [line for line in lines if "error" in line.lower()]
        return (errors or lines or ["no output"])[-1][:500]

    def _copy(self, most: int) -> None:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            data = file.read(min(most, max(0, self.path.stat().st_size - self._offset)))
        self._offset += len(data)
        text = self._decoder.decode(data)
        self.end = (self.end + text)[-8_000:]
        self._journal.log(text)
