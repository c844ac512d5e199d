"""What the runner and pytest tell each other in a round: a plan goes in, and each process appends events to a file."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_cuda_farm.journal import (
    FactsRecord,
    NoteRecord,
    OutlineRecord,
    ProblemRecord,
    Record,
    ResultRecord,
)

ROUND_VARIABLE = "FARM_ROUND"
"""Names the folder of one pytest run: its plan, its output, and each process's events and stack."""
EVENTS_SUFFIX = ".events"
STACK_SUFFIX = ".stack"
REPORT_FILE = "report.json"
PLAN_FILE = "plan.json"


@dataclass(frozen=True)
class RoundPlan:
    source: str
    args: list[str]
    extra_args: list[str]
    leave_out: list[str]
    done: list[str]
    only: list[str] | None
    fatal_collectors: list[str]
    """Those that crashed or hung in an earlier round."""
    instruments: dict[str, Any]
    simulator: bool
    durations: dict[str, float] = field(default_factory=dict)
    split_collection: bool = False
    may_split_collection: bool = False
    """In some round of some shard of the job."""
    independent: list[str] = field(default_factory=list)
    lazy_gc: bool = False
    shard: int = 1
    shards: int = 1
    sanitizer: list[str] = field(default_factory=list)
    """The compute-sanitizer command that each process which runs tests is under."""
    reports_holders: bool = False
    """A module or folder that skips or fails is reported if it holds one of `only`. Not so in a restart."""

    def write(self, folder: Path) -> None:
        (folder / PLAN_FILE).write_text(json.dumps(vars(self)), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> RoundPlan:
        return cls(**json.loads((folder / PLAN_FILE).read_text(encoding="utf-8")))


@dataclass(frozen=True)
class Launched(Record):
    """This is the process that the runner started."""

    kind = "launched"


@dataclass(frozen=True)
class SessionStarted(Record):
    kind = "session"
    worker: str | None
    maxfail: int


@dataclass(frozen=True)
class NodeStarted(Record):
    kind = "start"
    id: str
    collector: bool = False


@dataclass(frozen=True)
class PhaseStarted(Record):
    kind = "phase"
    name: str


@dataclass(frozen=True)
class FailureSeen(Record):
    """The running test has failed, and its process may not live to send the result."""

    kind = "failure"
    result: str | None
    """As JSON. None takes it back, as for an exception that turned out to be expected."""


@dataclass(frozen=True)
class TimerSet(Record):
    """By pytest-timeout."""

    kind = "timer"
    seconds: float


@dataclass(frozen=True)
class LogMarked(Record):
    """compute-sanitizer's log is this long at the start or end of a test or an import."""

    kind = "mark"
    size: int


@dataclass(frozen=True)
class Idle(Record):
    """The test or collector has ended without a result."""

    kind = "idle"


@dataclass(frozen=True)
class CollectionEnded(Record):
    kind = "collection"
    ids: list[str]
    deselected: list[str]
    passed_over: list[str]
    """The files that this worker left to the others."""
    cut_short: bool
    elsewhere: list[str]
    """In a shard, the tests that it found and doesn't run."""


@dataclass(frozen=True)
class Dying(Record):
    kind = "dying"
    why: str


@dataclass(frozen=True)
class WorkerDown(Record):
    kind = "down"
    worker: str
    status: int | None


@dataclass(frozen=True)
class WorkerDismissed(Record):
    """The controller has told it to exit, which is no crash."""

    kind = "dismissed"
    worker: str


@dataclass(frozen=True)
class Retired(Record):
    """This process runs no further test."""

    kind = "retired"
    why: str
    gpu_fault: str | None
    """The test that left the GPU unusable."""


@dataclass(frozen=True)
class Halted(Record):
    """pytest is stopping early."""

    kind = "halted"
    why: str


@dataclass(frozen=True)
class Exited(Record):
    kind = "exit"
    status: int


_EVENTS: tuple[type[Record], ...] = (
    *(Launched, SessionStarted, NodeStarted, PhaseStarted, TimerSet, LogMarked, Idle, CollectionEnded),
    *(FailureSeen, Dying, WorkerDown, WorkerDismissed, Retired, Halted, Exited),
    *(FactsRecord, NoteRecord, OutlineRecord, ProblemRecord, ResultRecord),
)
_BY_KIND = {event.kind: event for event in _EVENTS}


def process_file(folder: Path, suffix: str) -> Path:
    """The events or the stack of this process."""
    return folder / f"{os.getpid()}{suffix}"


def ids_file(folder: Path, worker: str) -> Path:
    """Where collection is split, a worker lists its tests here for the controller, which knows only pytest's ids."""
    return folder / f"{worker}.ids"


class EventTail:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def read(self) -> list[Record]:
        """The whole lines that were appended since the last call."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset)
                # Not `readlines`: at the end of a growing file it gives half a line, and then reads on.
                data = file.read()
        except FileNotFoundError:
            return []
        *lines, rest = data.split(b"\n")
        self._offset += len(data) - len(rest)
        return [_BY_KIND[fields["kind"]].from_dict(fields) for fields in map(json.loads, lines)]
