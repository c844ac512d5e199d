"""Reads a job's journal, while it grows and when it is final. No damage to it makes this raise."""

import binascii
import gzip
import json
import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from orchestrator.model.facts import Facts
from orchestrator.model.results import Account, Cause, Outcome, Result
from orchestrator.payload.layout import JOURNAL_FORMAT

Record = dict[str, Any]

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_RECORD_START = b'{"kind":"'
_BULKY = ("log", "report")


def clean(text: str) -> str:
    """NULs and lone surrogates become escapes, so that texts which differ in them stay different."""
    return _UNSTORABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def clean_all(value: Any) -> Any:
    if isinstance(value, dict):
        return {clean(key): clean_all(item) for key, item in value.items()}
    if isinstance(value, list):
        return [clean_all(item) for item in value]
    return clean(value) if isinstance(value, str) else value


def texts(values: object) -> list[str]:
    if not isinstance(values, list):
        raise TypeError("not a list")
    return [clean(value) for value in values]


def read_result(record: Record) -> Result:
    cause, duration = record.get("cause"), float(record.get("duration", 0))
    return Result(
        id=clean(record["id"]),
        outcome=Outcome(record["outcome"]),
        reason=_optional(record.get("reason")),
        cause=Cause(clean(cause[0]), clean(cause[1]), _optional(cause[2])) if cause else None,
        duration=duration if math.isfinite(duration) else 0.0,
        location=_optional(record.get("location")),
        traceback=_optional(record.get("traceback")),
        collector=bool(record.get("collector")),
    )


def _optional(text: str | None) -> str | None:
    return None if text is None else clean(text)


@dataclass(frozen=True)
class Journal:
    account: Account
    facts: Facts
    log: str
    reports: list[bytes]
    """The raw JSON report of each pytest run that lived to write one."""
    interrupted: bool
    """Stopped from outside, or without an end record."""
    events: bytes
    """The journal without its log and reports. It reads as a journal itself."""
    notes: dict[str, list[Any]]


class JournalReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._collected: dict[str, None] | None = None
        self._results: dict[str, Result] = {}
        self._problems: list[str] = []
        self._facts: dict[str, Any] = {}
        self._log: list[str] = []
        self._foreign = ""
        self._reports: dict[int, list[bytes]] = defaultdict(list)
        self._notes: dict[str, list[Any]] = defaultdict(list)
        self._events: list[bytes] = []
        self._started_at: datetime | None = None
        self._stopped: bool | None = None
        """None until the end record."""
        self._handlers: dict[str, Callable[[Record], None]] = {
            "journal": self._on_header,
            "facts": lambda record: self._facts.update(clean_all({**record["facts"]})),
            "collected": self._on_collected,
            "result": self._on_result,
            "void": self._on_void,
            "problem": lambda record: self._problems.append(clean(record["text"])),
            "note": lambda record: self._notes[clean(record["name"])].append(clean_all(record["value"])),
            "log": lambda record: self._log.append(clean(record["text"])),
            "report": lambda record: self._reports[record["round"]].append(binascii.a2b_base64(record["data"])),
            "end": self._on_end,
        }

    @property
    def collected(self) -> int | None:
        """How many results the account will have, as far as is known. None until collection has ended."""
        return None if self._collected is None else len(self._collected.keys() | self._results.keys())

    @property
    def counts(self) -> dict[Outcome, int]:
        return dict(Counter(result.outcome for result in self._results.values()))

    def advance(self) -> None:
        self._read(final=False)

    def finish(self) -> Journal:
        self._read(final=True)
        not_run = {test: Result(test, Outcome.NOT_RUN) for test in self._collected or ()}
        results = list((not_run | self._results).values())
        return Journal(
            account=Account(results, self._all_problems(len(results) - len(self._results)), self._started_at),
            facts=cast(Facts, self._facts),
            log="".join(self._log),
            reports=[report for chunks in self._reports.values() if (report := _unpack(chunks))],
            interrupted=self._stopped is not False,
            events=b"".join(self._events),
            notes=dict(self._notes),
        )

    def _all_problems(self, not_run: int) -> list[str]:
        problems = list(self._problems)
        if self._stopped is None:
            what = "The job's journal ends early" if self._events else "The job wrote no journal"
            problems.append(f"{what}: {self._foreign[:500]}" if self._foreign else what)
        if not problems and not_run:
            problems.append(f"The job's journal is damaged: it lacks the outcome of {not_run} of the tests")
        if not problems and self._collected is None:
            problems.append("The job's journal is damaged: it lacks the list of collected tests")
        return problems

    def _read(self, *, final: bool) -> None:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                for line in file:
                    if final or line.endswith(b"\n"):
                        self._offset += len(line)
                        self._take(line)
                    else:
                        break
        except OSError:
            return  # not there yet; at the end, `finish` says so

    def _take(self, line: bytes) -> None:
        # An engine's own output may lack its newline, and so precede a record on the same line.
        before, marker, rest = line.partition(_RECORD_START)
        if not marker:
            self._take_foreign(line)
            return
        try:
            record = json.loads(marker + rest)
            if handler := self._handlers.get(record["kind"]):
                handler(record)
        except (ValueError, TypeError, LookupError, OverflowError, OSError, RecursionError):
            self._log.append(clean(line.decode(errors="replace")))
            return
        self._take_foreign(before)
        if record["kind"] not in _BULKY:
            self._events.append(marker + rest.rstrip() + b"\n")

    def _take_foreign(self, line: bytes) -> None:
        if line:
            self._log.append(clean(line.decode(errors="replace")))
            self._foreign = self._log[-1].strip() or self._foreign

    def _on_header(self, record: Record) -> None:
        if record["format"] != JOURNAL_FORMAT:
            self._problems.append(f"The job's journal has format {record['format']!a}, not {JOURNAL_FORMAT}")
        self._started_at = datetime.fromtimestamp(record["started"], UTC)

    def _on_collected(self, record: Record) -> None:
        self._collected = (self._collected or {}) | dict.fromkeys(texts(record["ids"]))

    def _on_result(self, record: Record) -> None:
        result = read_result(record)
        self._results[result.id] = result

    def _on_void(self, record: Record) -> None:
        for test in texts(record["ids"]):
            self._results.pop(test, None)

    def _on_end(self, record: Record) -> None:
        self._stopped = bool(record["stopped"])


def _unpack(chunks: list[bytes]) -> bytes | None:
    try:
        return gzip.decompress(b"".join(chunks))
    except (OSError, EOFError, zlib.error):
        return None
