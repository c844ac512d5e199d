"""Reads a job's journal, while it grows and when it is final. No damage to it makes this raise."""

import binascii
import gzip
import json
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter

from orchestrator.ingest.text import storable
from orchestrator.model.baselines import Definitions
from orchestrator.model.facts import Facts
from orchestrator.model.job import Checkout
from orchestrator.model.origins import Origin, Tested
from orchestrator.model.results import Account, Cause, Outcome, Result
from orchestrator.payload.kernels.offer import WARM_NOTE, KernelsRecord
from pytest_cuda_farm.journal import (
    JOURNAL_FORMAT,
    JOURNAL_RECORDS,
    CheckoutRecord,
    CollectedRecord,
    DefinitionsRecord,
    EndRecord,
    FactsRecord,
    HeaderRecord,
    HistoryRecord,
    LogRecord,
    NoteRecord,
    OriginRecord,
    OutlineRecord,
    ProblemRecord,
    Record,
    ReportRecord,
    ResultRecord,
    VoidRecord,
)
from pytest_cuda_farm.outline import Outline

_RECORD_START = b'{"kind":"'
_KERNELS_START = _RECORD_START + f'{KernelsRecord.kind}"'.encode()
_BY_KIND = {record.kind: record for record in JOURNAL_RECORDS}


@cache
def _shape(kind: str) -> TypeAdapter[Record]:
    return TypeAdapter(_BY_KIND[kind])


@cache
def _definitions_shape() -> TypeAdapter[Definitions]:
    return TypeAdapter(Definitions)


def _parse(line: bytes) -> Record | None:
    """None for a kind that a later version added."""
    fields = json.loads(line)
    if b"\\u" in line or not line.isascii():
        fields = _all_storable(fields)
    return _shape(fields["kind"]).validate_python(fields) if fields["kind"] in _BY_KIND else None


def _all_storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {storable(key): _all_storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_all_storable(item) for item in value]
    return storable(value) if isinstance(value, str) else value


def _result_of(record: ResultRecord) -> Result:
    converted: dict[str, Any] = {
        "outcome": Outcome(record.outcome),
        "cause": record.cause and Cause(*record.cause),
        "duration": record.duration if math.isfinite(record.duration) else 0.0,
    }
    return Result(**vars(record) | converted)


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
    """The journal without its log, reports and outlines. It reads as a journal itself."""
    notes: dict[str, list[Any]]
    collection: set[str]
    """Every test that was found and not deselected, also those of other shards."""
    has_kernels: bool = False
    """They are left in the file, for `kernel_pieces`."""

    @property
    def warm_from(self) -> int | None:
        return next((run for run in self.notes.get(WARM_NOTE, ()) if type(run) is int), None)


def kernel_pieces(path: Path) -> Iterator[bytes]:
    """A damaged piece is passed over, which the checksums of the whole then show."""
    with path.open("rb") as file:
        for line in file:
            if line.startswith(_KERNELS_START):
                with suppress(ValueError, LookupError, TypeError):
                    yield binascii.a2b_base64(json.loads(line)["data"])


class JournalReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._collected: dict[str, None] | None = None
        self._elsewhere: set[str] = set()
        self._results: dict[str, Result] = {}
        self._outlines: dict[str, Outline] = {}
        self._problems: list[str] = []
        self._facts: dict[str, Any] = {}
        self._tested = Tested()
        self._log: list[str] = []
        self._foreign = ""
        self._reports: dict[int, list[bytes]] = defaultdict(list)
        self._notes: dict[str, list[Any]] = defaultdict(list)
        self._events: list[bytes] = []
        self._has_kernels = False
        self._started_at: datetime | None = None
        self._stopped: bool | None = None
        """None until the end record."""

    @property
    def collected(self) -> int | None:
        """How many results the account will have, as far as is known. None until collection has ended."""
        return None if self._collected is None else len(self._collected.keys() | self._results.keys())

    @property
    def counts(self) -> dict[Outcome, int]:
        return dict(Counter(result.outcome for result in self._results.values()))

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """So far. A test that has none yet, or belongs to another shard, is `not-run`."""
        waiting = dict.fromkeys(self._elsewhere.union(self._collected or ()), Outcome.NOT_RUN)
        return waiting | {test: result.outcome for test, result in self._results.items()}

    def advance(self) -> None:
        self._read(final=False)

    def finish(self) -> Journal:
        self._read(final=True)
        not_run = {test: Result(test, Outcome.NOT_RUN) for test in self._collected or ()}
        results = list((not_run | self._results).values())
        problems = self._all_problems(len(results) - len(self._results))
        return Journal(
            account=Account(
                results, problems, self._started_at, outlines=list(self._outlines.values()), tested=self._tested
            ),
            facts=cast(Facts, self._facts),
            log="".join(self._log),
            reports=[report for chunks in self._reports.values() if (report := _unpack(chunks))],
            interrupted=self._stopped is not False,
            events=b"".join(self._events),
            notes=dict(self._notes),
            collection=self._elsewhere.union(self._collected or ()),
            has_kernels=self._has_kernels,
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
        if line.startswith(_KERNELS_START):
            self._has_kernels = True
            return
        # An engine's own output may lack its newline, and so precede a record on the same line.
        before, marker, rest = line.partition(_RECORD_START)
        if not marker:
            self._take_foreign(line)
            return
        try:
            record = _parse(marker + rest)
            self._take_outcomes(record)
            self._take_context(record)
            self._take_source(record)
        except (ValueError, TypeError, LookupError, OverflowError, OSError, RecursionError):
            self._log.append(storable(line.decode(errors="replace")))
            return
        self._take_foreign(before)
        if not isinstance(record, (LogRecord, ReportRecord, OutlineRecord)):
            self._events.append(marker + rest.rstrip() + b"\n")

    def _take_foreign(self, line: bytes) -> None:
        if line:
            self._log.append(storable(line.decode(errors="replace")))
            self._foreign = self._log[-1].strip() or self._foreign

    def _take_outcomes(self, record: Record | None) -> None:
        match record:
            case CollectedRecord():
                self._collected = (self._collected or {}) | dict.fromkeys(record.ids)
                self._elsewhere.update(record.elsewhere or ())
            case ResultRecord():
                self._results[record.id] = _result_of(record)
            case OutlineRecord():
                self._outlines[record.outline.file] = record.outline
            case VoidRecord():
                for test in record.ids:
                    self._results.pop(test, None)
            case ProblemRecord():
                self._problems.append(record.text)

    def _take_context(self, record: Record | None) -> None:
        match record:
            case HeaderRecord():
                if record.format != JOURNAL_FORMAT:
                    self._problems.append(f"The job's journal has format {record.format}, not {JOURNAL_FORMAT}")
                self._started_at = datetime.fromtimestamp(record.started, UTC)
            case FactsRecord():
                self._facts.update(record.facts)
            case NoteRecord():
                self._notes[record.name].append(record.value)
            case LogRecord():
                self._log.append(record.text)
            case ReportRecord():
                self._reports[record.round].append(binascii.a2b_base64(record.data))
            case EndRecord():
                self._stopped = record.stopped

    def _take_source(self, record: Record | None) -> None:
        match record:
            case OriginRecord():
                self._tested = replace(self._tested, origin=Origin(**vars(record)))
            case CheckoutRecord():
                self._tested = replace(self._tested, checkout=Checkout(**vars(record)))
            case HistoryRecord():
                self._tested = replace(self._tested, commits=record.commits, codeowners=record.codeowners)
            case DefinitionsRecord():
                self._tested = replace(self._tested, definitions=_definitions_shape().validate_python(record.files))


def _unpack(chunks: list[bytes]) -> bytes | None:
    try:
        return gzip.decompress(b"".join(chunks))
    except (OSError, EOFError, zlib.error):
        return None
