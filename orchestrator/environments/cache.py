"""The cache on this machine: entries are named by a digest, made once, and pruned when unused."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.model.errors import Unavailable
from orchestrator.model.job import Source
from orchestrator.model.records import Pruned

READY = ".farm-ready"
"""Marks a finished entry. Its time is that of the last use, for pruning."""
KERNELS = "kernels"
_REMOVING = ".removing-"
_LOCKED_BY_BUILDS = ("prefixes", "images", "resolutions")
_PACKAGE_CACHES = ("uv", "conda")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def exclusive(entry: Path) -> FileLock:
    """Keeps other threads and processes off an entry. The system lets go of it when its holder dies."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(entry.with_name(f"{entry.name}.lock"))


def make_once(folder: Path, make: Callable[[], None]) -> Path:
    """Builds in place, since prefixes can't be moved, and marks the folder as ready last of all."""
    try:
        with exclusive(folder):
            if not (folder / READY).exists():
                _make_afresh(folder, make)
            (folder / READY).touch()
    except OSError as error:
        raise Unavailable(f"can't build {folder}: {error}") from error
    return folder


def _make_afresh(folder: Path, make: Callable[[], None]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    try:
        make()
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def write_whole(record: Path, text: str) -> None:
    """For the holder of `exclusive(record)`."""
    draft = record.with_suffix(".draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(record)


@dataclass(frozen=True)
class CachePruner:
    cache: Path
    cutoff: float
    """What was last used before this time may go."""
    dry_run: bool

    def prefixes(self, wanted: Collection[str]) -> Iterator[Pruned]:
        """Virtual environments first, since each holds on to the Python that it was made from."""
        entries = _entries(self.cache / "prefixes")
        kept: list[Path] = []
        for entry in sorted(entries, key=lambda entry: not (entry / "pyvenv.cfg").exists()):
            needed = entry.name in wanted or any(_is_made_from(other, entry) for other in kept)
            if not needed and (size := self._remove_unlocked(entry)) is not None:
                yield Pruned("prefix", entry.name, size)
            else:
                kept.append(entry)

    def sources(self, wanted: Collection[Path]) -> Iterator[Pruned]:
        """`wanted` are frozen folders, or files in them."""
        names = {part for path in wanted for part in path.parts}
        for entry in _entries(self.cache / "sources"):
            if entry.name not in names and self._is_old(entry):
                yield Pruned("source", entry.name, self._remove(entry))

    def kernels(self) -> Iterator[Pruned]:
        for entry in _entries(self.cache / KERNELS):
            if (size := self._remove_unlocked(entry)) is not None:
                yield Pruned("record", f"{KERNELS}/{entry.name}", size)

    def checkouts(self) -> list[Path]:
        """The sources that a job would take from git's records without freezing them again."""
        records = (self.cache / "checkouts").glob("*.json")
        return [Source.model_validate_json(record.read_bytes()).folder for record in records]

    def records(self) -> Iterator[Pruned]:
        """Old resolutions and git histories, and the scratch folders of processes that were killed."""
        for entry in [it for name in ("resolutions", "images", "histories") for it in _entries(self.cache / name)]:
            if (size := self._remove_unlocked(entry)) is not None:
                yield Pruned("record", entry.relative_to(self.cache).as_posix(), size)
        for pattern in ("checkouts/.fetching-*", f"{_REMOVING}*"):
            for entry in sorted(filter(self._is_old, self.cache.glob(pattern))):
                yield Pruned("record", entry.relative_to(self.cache).as_posix(), self._remove(entry))

    def package_caches(self) -> Iterator[Pruned]:
        """uv and rattler don't record use, so a cache goes as a whole once its oldest part is too old."""
        for name in _PACKAGE_CACHES:
            if any(map(self._is_old, (self.cache / name).glob("*"))) and not is_building(self.cache):
                yield Pruned("package cache", name, self._remove(self.cache / name))

    def _is_old(self, entry: Path) -> bool:
        try:
            return (entry / READY if (entry / READY).exists() else entry).lstat().st_mtime < self.cutoff
        except FileNotFoundError:
            return False

    def _remove_unlocked(self, entry: Path) -> int | None:
        """None where it is recent, or a build holds it."""
        if self._is_old(entry):
            with suppress(Timeout), exclusive(entry).acquire(blocking=False):
                return self._remove(entry) if self._is_old(entry) else None
        return None

    def _remove(self, entry: Path) -> int:
        if self.dry_run:
            return _size(entry)
        # Moved aside first, so that nobody ever meets half an entry under its own name.
        aside = Path(tempfile.mkdtemp(dir=self.cache, prefix=_REMOVING))
        size = _size(entry.rename(aside / entry.name))
        shutil.rmtree(aside)
        return size


def is_building(cache: Path) -> bool:
    """True for any process that shares the cache, also for `farm build` and for another farm."""
    return any(_is_held(lock) for folder in _LOCKED_BY_BUILDS for lock in (cache / folder).glob("*.lock"))


def _entries(folder: Path) -> list[Path]:
    """A lock's file stays: whoever waits for it would otherwise lock another file than the next comer."""
    return sorted(entry for entry in folder.glob("*") if entry.suffix != ".lock")


def _is_held(lock: Path) -> bool:
    with suppress(Timeout), exclusive(lock.with_suffix("")).acquire(blocking=False):
        return False
    return True


def _is_made_from(prefix: Path, python: Path) -> bool:
    settings = prefix / "pyvenv.cfg"
    return settings.is_file() and os.fsencode(python.name) in settings.read_bytes()


def _size(entry: Path) -> int:
    files = [Path(folder, name) for folder, _, names in os.walk(entry) for name in names] if entry.is_dir() else [entry]
    return sum(status.st_size // status.st_nlink for status in map(Path.lstat, files))
