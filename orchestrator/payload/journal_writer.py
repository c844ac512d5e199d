"""Write the journal: the runner's standard output, and all that comes back from a job."""

from __future__ import annotations

import base64
import codecs
import gzip
from pathlib import Path
from typing import Any

from .events import as_line, write_all
from .masking import Secrets

_CHUNK = 6_000
"""Bytes of text or report in one record."""
_LOG_LIMIT = 16 * 2**20
_LOG_END = 2**18


class JournalWriter:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.broken = False
        """Nobody reads any more."""
        self._waiting: list[bytes] = []

    def write(self, kind: str, **fields: Any) -> None:
        self._waiting.append(as_line({"kind": kind, **self._secrets.masked_fields(fields)}))

    def flush(self) -> None:
        data, self._waiting = b"".join(self._waiting), []
        try:
            write_all(1, data)
        except OSError:
            self.broken = True

    def log(self, text: str) -> None:
        text = self._secrets.masked(text)  # before a cut can part one
        for start in range(0, len(text), _CHUNK):
            self.write("log", text=text[start : start + _CHUNK])

    def say(self, text: str) -> None:
        self.log(f"\nfarm: {text}\n")

    def report(self, number: int, raw: bytes) -> None:
        packed = gzip.compress(self._secrets.masked_report(raw), compresslevel=3, mtime=0)
        for start in range(0, len(packed), _CHUNK):
            self.write("report", round=number, data=base64.b64encode(packed[start : start + _CHUNK]).decode())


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

    def last_words(self) -> str:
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
