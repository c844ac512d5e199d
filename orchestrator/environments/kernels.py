"""The kernel caches that jobs have left: for each key, a list of zip files that are unpacked over each other."""

import lzma
import posixpath
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from orchestrator.environments.cache import KERNELS, exclusive, write_whole
from orchestrator.model.value import Value
from orchestrator.payload.kernels.offer import MOST_BYTES, MOST_FILES, PLACES

LIFE_SECONDS = 7 * 24 * 3600
"""From the cold job that began a cache, so that everything is compiled afresh at least this often."""
MOST_BYTES_IN_ALL = 8 * 2**30
_THREADS = 4
_INDEX = "index.json"
_NAME = re.compile(rf"({'|'.join(map(re.escape, PLACES))})(/(?!\.\.?(/|$))[^/\\:\0]+)+")
DAMAGE = (OSError, ValueError, EOFError, RuntimeError, BadZipFile, zlib.error, lzma.LZMAError)


class Kept(Value):
    run: int
    """Of the cold job that began it."""
    began: float
    stamp: str
    parts: tuple[str, ...] = ()
    size: int = 0
    files: int = 0


@dataclass(frozen=True)
class KernelCache:
    """Writers hold the lock. A reader needs none: parts never change, and one that has gone means a cold job."""

    folder: Path

    @classmethod
    def of(cls, cache: Path, key: str) -> "KernelCache":
        return cls(cache / KERNELS / key)

    def unpack(self, target: Path) -> Kept | None:
        """None, and no `target`, where it is missing, too old or damaged."""
        with suppress(*DAMAGE):
            if kept := self._kept():
                for part in kept.parts:
                    _extract(self.folder / part, target)
                return kept
        shutil.rmtree(target, ignore_errors=True)
        return None

    def receive(self, job_id: int, warm_from: int | None, pieces: Iterable[bytes]) -> None:
        """What one attempt sent. Nobody reads it until its job is published."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / f"{job_id}-{warm_from or 0}-{secrets.token_hex(8)}.sent").open("wb") as file:
            file.writelines(pieces)

    def publish(self, job_id: int, run_id: int, *, afresh: bool) -> None:
        """What a job's cold attempts sent replaces the cache. What its warm ones sent adds to the one they had."""
        if not self.folder.is_dir():
            return
        with exclusive(self.folder):
            cold = sorted(self.folder.glob(f"{job_id}-0-*.sent"))
            kept = None if cold or afresh else self._kept()
            for sent in sorted(self.folder.glob(f"{job_id}-{kept.run}-*.sent")) if kept else cold:
                with suppress(*DAMAGE):
                    kept = _with_part(kept, sent, run_id)
            if kept:
                write_whole(self.folder / _INDEX, kept.model_dump_json())
            else:
                (self.folder / _INDEX).unlink(missing_ok=True)
            for file in [*self.folder.glob("*.zip"), *self.folder.glob(f"{job_id}-*.sent")]:
                if not kept or file.name not in kept.parts:
                    file.unlink()
            # Of jobs that never became complete.
            for file in self.folder.glob("*.sent"):
                if file.stat().st_mtime < time.time() - LIFE_SECONDS:
                    file.unlink()

    def _kept(self) -> Kept | None:
        try:
            kept = Kept.model_validate_json((self.folder / _INDEX).read_bytes())
        except (OSError, ValueError):
            return None
        return kept if abs(time.time() - kept.began) < LIFE_SECONDS else None


def _extract(part: Path, target: Path) -> None:
    """In threads, since a lone job's GPU is idle meanwhile."""
    with ZipFile(part) as archive:
        _checked_size(archive)
        members = archive.filelist
    for folder in {posixpath.dirname(member.filename) for member in members}:
        (target / folder).mkdir(parents=True, exist_ok=True)

    def extract_share(share: int) -> None:
        with ZipFile(part) as archive:
            archive.extractall(target, members[share::_THREADS])

    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(extract_share, range(_THREADS)))


def _with_part(kept: Kept | None, sent: Path, run_id: int) -> Kept | None:
    with ZipFile(sent) as archive:
        stamp, size, files = archive.comment.decode(), _checked_size(archive), len(archive.filelist)
    base = kept or Kept(run=run_id, began=sent.stat().st_mtime, stamp=stamp)
    size, files = base.size + size, base.files + files
    if files == base.files or stamp != base.stamp or size > MOST_BYTES or files > MOST_FILES:
        return kept
    part = sent.rename(sent.with_suffix(".zip"))
    return base.model_copy(update={"parts": (*base.parts, part.name), "size": size, "files": files})


def _checked_size(archive: ZipFile) -> int:
    """`zipfile` makes no links, and unpacks no more of a file than its stated size."""
    size = sum(member.file_size for member in archive.filelist)
    if size > MOST_BYTES or not all(map(_NAME.fullmatch, archive.namelist())):
        raise BadZipFile("not a kernel cache")
    return size


def surplus(cache: Path) -> Iterator[Path]:
    """The caches that are past their life, or beyond the limit on all of them once the newer ones are counted."""
    total = 0
    folders = ((folder.stat().st_mtime, folder) for folder in (cache / KERNELS).glob("*") if folder.is_dir())
    for written, folder in sorted(folders, reverse=True):
        total += sum(file.stat().st_size for file in folder.iterdir())
        if total > MOST_BYTES_IN_ALL or written < time.time() - LIFE_SECONDS:
            yield folder


def remove_surplus(cache: Path) -> None:
    for folder in surplus(cache):
        with exclusive(folder):
            shutil.rmtree(folder, ignore_errors=True)
