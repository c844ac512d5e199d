"""The journal: typed records as lines of JSON, and the ranking of outcomes. A plugin's report is one too."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from .outline import Outline, Work

JOURNAL_FORMAT = 1

MESSAGE_LIMIT = 2_000
TRACEBACK_LIMIT = 16_000
FAILING = frozenset({"failed", "error", "crashed", "timeout"})
FORCED_PASS = "A hook made it pass after "
"""Starts the reason of a test that raised, and was reported as passed."""

_NEXT_FAILURE = "\n\nIt also failed with: "
_MOST_FAILURES = 50

_WEAKEST_FIRST = (
    *("deselected", "not-run", "skipped"),
    *("passed", "xpassed", "xfailed"),
    *("error", "failed", "timeout", "crashed"),
)
_WEIGHT = {outcome: weight for weight, outcome in enumerate(_WEAKEST_FIRST)}
_REQUIRED = object()

# Bound now, because tests patch `os` and `json`, and wrapped, because pyfakefs swaps such functions in every module.
_write, _getpid = partial(os.write), os.getpid
_encode = json.JSONEncoder(separators=(",", ":"), default=repr).encode
_decode = json.JSONDecoder().decode


R = TypeVar("R", bound="Record")
CauseFields = tuple[str, str, str | None]
"""An exception's type, message and location."""


@dataclass(frozen=True)
class Record:
    """Readers pass over kinds and fields that they don't know, so a new field needs only a default."""

    kind: ClassVar[str]

    def as_dict(self) -> dict[str, Any]:
        """Without the fields that have their default."""
        return {"kind": self.kind, **as_plain(self)}

    def as_json(self) -> str:
        return _encode(self.as_dict())

    @classmethod
    def from_dict(cls: type[R], fields: dict[str, Any]) -> R:
        """For what the same version wrote. It checks nothing, and leaves nested values as JSON to pass on."""
        return cls(**{name: value for name, value in fields.items() if name != "kind"})

    @classmethod
    def from_json(cls: type[R], text: str) -> R:
        return cls.from_dict(_decode(text))


@dataclass(frozen=True)
class HeaderRecord(Record):
    kind = "journal"
    format: int
    started: float
    """Unix time."""


@dataclass(frozen=True)
class FactsRecord(Record):
    kind = "facts"
    facts: dict[str, Any]
    """Some of the keys. Later records add the others."""


@dataclass(frozen=True)
class OriginRecord(Record):
    """The farm's `Origin` has these fields, and says what they mean."""

    kind = "origin"
    commit: str | None = None
    dirty: bool = False
    head: str | None = None
    repository: str | None = None
    forge: str | None = None
    url: str | None = None
    folder: str = "."


@dataclass(frozen=True)
class CheckoutRecord(Record):
    """As for the farm's `Checkout`."""

    kind = "checkout"
    commits: tuple[str, ...] = ()
    touched: tuple[str, ...] | None = None
    withheld: tuple[str, ...] = ()


@dataclass(frozen=True)
class LoggedCommit:
    id: str
    parents: tuple[str, ...]
    time: int
    """When it was committed, as Unix time."""
    author: str
    subject: str
    files: tuple[str, ...] | None = None
    """Those that it changed, from the repository's root, and none for a merge. None if unknown or too many."""


@dataclass(frozen=True)
class HistoryRecord(Record):
    kind = "history"
    commits: list[LoggedCommit]
    codeowners: tuple[str, str] | None = None
    """The file's place and its text."""


@dataclass(frozen=True)
class DefinitionsRecord(Record):
    kind = "definitions"
    files: dict[str, Any]


@dataclass(frozen=True)
class CollectedRecord(Record):
    kind = "collected"
    ids: list[str]
    """Tests that are to run, in addition to those of earlier records."""
    elsewhere: list[str] | None = None
    """From a shard: the tests that it found too, and leaves to other shards or to its earlier attempts."""


@dataclass(frozen=True)
class ResultRecord(Record):
    """The last for an id holds. The farm's `Result` has the same fields, and is filled from these by name."""

    kind = "result"
    id: str
    outcome: str
    reason: str | None = None
    cause: CauseFields | None = None
    duration: float = 0.0
    location: str | None = None
    traceback: str | None = None
    collector: bool = False
    work: Work | None = None


@dataclass(frozen=True)
class OutlineRecord(Record):
    kind = "outline"
    outline: Outline


@dataclass(frozen=True)
class VoidRecord(Record):
    kind = "void"
    ids: list[str]
    """Tests whose results are taken back."""


@dataclass(frozen=True)
class ProblemRecord(Record):
    kind = "problem"
    text: str
    """Why some tests have no outcome."""


@dataclass(frozen=True)
class NoteRecord(Record):
    kind = "note"
    name: str
    value: Any
    """What the instrument of that name observed."""


@dataclass(frozen=True)
class LogRecord(Record):
    kind = "log"
    text: str


@dataclass(frozen=True)
class ReportRecord(Record):
    kind = "report"
    round: int
    data: str
    """A piece of that round's JSON report, gzipped, in base64."""


@dataclass(frozen=True)
class EndRecord(Record):
    kind = "end"
    stopped: bool
    """From outside."""


JOURNAL_RECORDS: tuple[type[Record], ...] = (
    *(HeaderRecord, FactsRecord, CollectedRecord, ResultRecord, OutlineRecord, VoidRecord),
    *(OriginRecord, CheckoutRecord, HistoryRecord, DefinitionsRecord),
    *(ProblemRecord, NoteRecord, LogRecord, ReportRecord, EndRecord),
)


def outweighs(outcome: str, known: str | None) -> bool:
    """Decides among a test's phases, workers and shards: a failure beats any other run, which beats a skip.

    Of two equal outcomes the first stands, as it is nearer the root cause.
    """
    return known is None or _WEIGHT[outcome] > _WEIGHT[known]


def followed_by(first: ResultRecord | None, later: ResultRecord) -> ResultRecord:
    """One test's result from two of its parts. It has the weightier outcome, and the message of each failure."""
    if first is None:
        return later
    weightier = later if outweighs(later.outcome, first.outcome) else first
    if first.outcome not in FAILING or later.outcome not in FAILING:
        return weightier
    messages, message = failure_messages(first.reason), later.reason or later.outcome
    is_new = message.partition("\n")[0] not in {known.partition("\n")[0] for known in messages}
    if weightier is first and not (is_new and len(messages) < _MOST_FAILURES):
        return first
    return replace(
        weightier,
        reason=_NEXT_FAILURE.join([*messages, message] if is_new else messages),
        cause=first.cause or later.cause,
        location=first.location or later.location,
        traceback=shorten("\n\n".join(filter(None, [first.traceback, later.traceback])), TRACEBACK_LIMIT) or None,
    )


def failure_messages(reason: str | None) -> list[str]:
    """Those that `followed_by` has joined, in the order in which they came."""
    return (reason or "").split(_NEXT_FAILURE)


def shorten(text: str, limit: int) -> str:
    """Both ends are kept: a traceback starts at the test and ends at the error."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-(limit // 2) :]}"


def as_plain(value: Any) -> Any:
    """A dataclass and those inside it as dicts, without the fields that have their default."""
    cls = type(value)
    if cls is list or cls is tuple:
        return [as_plain(item) for item in value] if value and hasattr(value[0], "__dataclass_fields__") else value
    if not hasattr(cls, "__dataclass_fields__"):
        return value
    return {name: as_plain(it) for name, it in vars(value).items() if getattr(cls, name, _REQUIRED) != it}


def as_line(fields: dict[str, Any]) -> bytes:
    return _encode(fields).encode("ascii") + b"\n"


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[_write(descriptor, data) :]


def open_for_appending(path: Path) -> int:
    """A bare descriptor: nothing is buffered when the process dies, and no ResourceWarning can fail a test."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0), 0o644)


class RecordWriter:
    def __init__(self, path: Path) -> None:
        self._descriptor = open_for_appending(path)
        self._pid = _getpid()

    def write(self, record: Record) -> None:
        if _getpid() == self._pid:  # a process that a test forked must not write
            write_all(self._descriptor, as_line(record.as_dict()))

    def close(self) -> None:
        os.close(self._descriptor)
