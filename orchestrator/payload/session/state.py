"""What a job's hooks share in one pytest process."""

from __future__ import annotations

import faulthandler
import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from pytest_cuda_farm.journal import (
    OutlineRecord,
    ProblemRecord,
    RecordWriter,
)
from pytest_cuda_farm.session import FarmSession

from ..events import (
    EVENTS_SUFFIX,
    STACK_SUFFIX,
    LogMarked,
    RoundPlan,
    process_file,
)
from ..processes import prepare_pytest_process
from ..sanitizer import PREFIX, PROGRAM, log_of, print_limit

_END_OF_REPORT = f"{PREFIX}\n"
_fstat, _ftruncate, _read = os.fstat, os.ftruncate, os.read  # tests patch `os`


class JobSession(FarmSession):
    def __init__(self, folder: Path) -> None:
        """`folder` is the round's."""
        self.folder = folder
        self.plan = RoundPlan.read(folder)
        super().__init__(Path.cwd(), Path(self.plan.source))
        self._stack = prepare_pytest_process(process_file(folder, STACK_SUFFIX))
        self.events = RecordWriter(process_file(folder, EVENTS_SUFFIX))

    def catch_fatal_signals(self) -> None:
        faulthandler.enable(self._stack)

    def send_outlines(self, records: list[OutlineRecord]) -> None:
        """Every worker imports the same files, and the first to claim one sends its outline."""
        for record in records:
            claim = self.folder / f"{sha256(os.fsencode(record.outline.file)).hexdigest()[:20]}.outline"
            with suppress(FileExistsError):
                claim.touch(exist_ok=False)
                self.events.write(record)

    def forget_stacks(self) -> None:
        """A fork of an earlier test may have crashed into the same file."""
        if _fstat(self._stack).st_size:
            _ftruncate(self._stack, 0)


class LogMarker:
    """In a process that runs tests: tells the runner how long the log is where a test or an import starts and ends."""

    def __init__(self, job: JobSession, worker: str | None) -> None:
        self._events = job.events
        self._limit = print_limit(job.plan.sanitizer)
        self._size = self._reports = 0
        self._descriptor: int | None = None
        try:
            self._descriptor = os.open(log_of(worker, job.folder), os.O_RDONLY | getattr(os, "O_BINARY", 0))
        except FileNotFoundError:
            self._events.write(ProblemRecord(f"Tests ran in a process for which {PROGRAM} wrote no log"))

    def mark(self) -> None:
        if self._descriptor is not None and (grown := _fstat(self._descriptor).st_size - self._size):
            data = _read(self._descriptor, grown)
            self._size += len(data)
            self._reports += data.replace(b"\r", b"").count(_END_OF_REPORT.encode())
            self._events.write(LogMarked(self._size))

    def is_full(self) -> bool:
        """The sanitizer prints no more errors, so a later test's would go unseen."""
        return 0 < self._limit <= self._reports
