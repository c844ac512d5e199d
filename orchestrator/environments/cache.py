"""Entries of the cache: named by a digest, made once, and never seen half-made."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from orchestrator.model.errors import Unavailable

READY = ".farm-ready"
"""Marks a finished entry. Its time is that of the last use, for pruning."""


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
