"""Moves the offered kernel caches into the job's home, and at its end sends back what the job added."""

from __future__ import annotations

import base64
import math
import os
import shutil
import stat
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import IO, Any

from pytest_cuda_farm.journal import NoteRecord

from ..kernels.offer import MOST_BYTES, MOST_FILES, NUMBA, OFFERED_FOLDER, PLACES, WARM_NOTE, KernelsRecord, Offer
from ..kernels.stamp import InDoubt, SetUpFiles, files_stamp, machine_stamp
from .journal import CHUNK, JournalWriter
from .workspace import Workspace

_LINE_GROWTH = 1.36
"""Bytes of journal for each byte that is sent."""
_ENTRY_BYTES = 300
"""What the zip file's directory takes for a file."""
_FEW_FILES = 100
_DOWNLOADS = (".cache/pip", ".cache/uv")


class KernelCaches:
    """Whatever goes wrong here costs only time."""

    def __init__(self, workspace: Workspace, journal: JournalWriter, offer: Offer) -> None:
        self._workspace, self._journal, self._offer = workspace, journal, offer
        # Not $HOME, which a suite may have pointed at the user's own.
        self._home = workspace.folder / "home"
        self._taken: dict[str, tuple[int, int]] = {}
        self._set_up_stamp, self._set_up_ended = "", 0.0

    @contextmanager
    def watching_set_up(self) -> Iterator[None]:
        """Around the suite's set-up commands, which may install a compiler."""
        files = None
        with self._giving_up():
            if self._workspace.order.setup:
                files = SetUpFiles([self._workspace.source, self._home], (self._home / it for it in _DOWNLOADS))
        yield
        with self._giving_up():
            self._set_up_stamp = files.stamp() if files else ""
        self._set_up_ended = time.time()

    @contextmanager
    def _giving_up(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._offer = Offer(self._offer.key)
            self._journal.say(f"The kernel caches are cold and aren't kept, since {error}.")

    @property
    def needs_facts(self) -> bool:
        """Before `take`."""
        return self._offer.run is not None and self._offer.stamps_machine

    def take(self, facts: Mapping[str, Any]) -> None:
        if self._offer.run is None:
            return
        try:
            if Path(self._workspace.env.get("HOME", "")).resolve() != self._home:
                raise InDoubt("the suite sets HOME")
            if self._stamp(facts, math.inf) != self._offer.stamp:
                raise InDoubt(f"the packages, set-up, toolkit, GPU or driver have changed after run {self._offer.run}")
            self._move_in()
        except Exception as error:
            self._journal.say(f"The kernel caches are cold, since {error}.")
        if self._taken:
            self._journal.write(NoteRecord(WARM_NOTE, self._offer.run))

    def send(self, facts: Mapping[str, Any]) -> None:
        """Once nothing else of the job runs."""
        try:
            files = self._files() if self._offer.journal_limit else {}
            new = len(files.keys() - self._taken.keys())
            # Where kernels differ from run to run, each job would only leave the next one more to unpack.
            if self._taken and new * self._workspace.order.shards > max(len(self._taken) / 2, _FEW_FILES):
                hint = "if that is usual, set kernel_caches = false in the suite"
                self._journal.say(f"The kernel caches lacked {new:,} files, which aren't kept; {hint}.")
            # A cache's index may change at every hit, and isn't worth sending alone.
            elif new:
                with (self._workspace.scratch / "kernels.zip").open("w+b") as packed:
                    self._pack(files, self._stamp(facts, self._set_up_ended), packed)
                    packed.seek(0)
                    while chunk := packed.read(CHUNK):
                        self._journal.write(KernelsRecord(base64.b64encode(chunk).decode()))
                        self._journal.flush()
        except Exception as error:
            self._journal.say(f"The kernel caches aren't kept, since {error}.")

    def _stamp(self, facts: Mapping[str, Any], unchanged_since: float) -> str:
        workspace, offer = self._workspace, self._offer
        stamp = machine_stamp(facts, workspace.order.gpus) if offer.stamps_machine else ""
        if offer.stamps_files:
            stamp += files_stamp(workspace.suite_env(), workspace.folder, offer.ignored, unchanged_since)
        return stamp + self._set_up_stamp

    def _move_in(self) -> None:
        try:
            for place in self._own_places():
                if (offered := self._workspace.folder / OFFERED_FOLDER / place).is_dir():
                    shutil.rmtree(self._home / place, ignore_errors=True)
                    (self._home / place).parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(offered, self._home / place)
        finally:
            self._taken = self._files()

    def _own_places(self) -> list[str]:
        """A link may lead out of the job's home."""
        return [place for place in PLACES if (self._home / place).resolve() == self._home / place]

    def _files(self) -> dict[str, tuple[int, int]]:
        """The size and time of each plain file."""
        files = {}
        for place in self._own_places():
            for folder, _, names in os.walk(self._home / place):
                inside = Path(folder).relative_to(self._home).as_posix()
                for name in names:
                    if stat.S_ISREG((status := os.lstat(os.path.join(folder, name))).st_mode):
                        files[f"{inside}/{name}"] = status.st_size, status.st_mtime_ns
        return files

    def _pack(self, files: dict[str, tuple[int, int]], stamp: str, packed: IO[bytes]) -> None:
        """As many as the limits allow. A later job sends the rest, if there is room for it."""
        room = (self._offer.journal_limit - self._journal.size) / _LINE_GROWTH
        total, count = sum(size for size, _ in self._taken.values()), len(self._taken)
        changed = [name for name, it in files.items() if it != self._taken.get(name)]
        # Numba numbers a function's files, so an index mustn't meet those of another job.
        groups = groupby(changed, lambda name: os.path.dirname(name) if name.startswith(NUMBA) else name)
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            archive.comment = stamp.encode()
            for names in (list(group) for _, group in groups):
                size, entries = sum(files[name][0] for name in names), len(names) * _ENTRY_BYTES
                is_allowed = total + size <= MOST_BYTES and count + len(names) <= MOST_FILES
                if is_allowed and packed.tell() + size + entries <= room:
                    for name in names:
                        archive.write(self._home / name, name)
                    total, count, room = total + size, count + len(names), room - entries
            if left := len(changed) - len(archive.filelist):
                self._journal.say(f"{left:,} of the {len(changed):,} new files of the kernel caches find no room.")
