"""Packs files for a Docker engine, which may be on another machine."""

import contextlib
import tarfile
import tempfile
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def archive(
    entries: Mapping[str, Path], scratch: Path, owner: int = 0, leave_out: Collection[str] = ()
) -> Iterator[IO[bytes]]:
    """Readable by all, whatever the caller's umask. `scratch` takes the archive, which /tmp may be too small for."""

    def normalise(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if any(fnmatchcase(entry.name, pattern) for pattern in leave_out):
            return None
        entry.uid = entry.gid = owner
        entry.uname = entry.gname = ""
        entry.mtime = int(entry.mtime)  # a fraction would take a second header for each file
        entry.mode = 0o755 if entry.isdir() or entry.mode & 0o100 else 0o644
        return entry

    with tempfile.TemporaryFile(dir=scratch) as file:
        with tarfile.open(fileobj=file, mode="w") as tar:
            for name, path in entries.items():
                tar.add(path, name, filter=normalise)
        file.seek(0)
        yield file


def in_blocks(file: IO[bytes]) -> Iterator[bytes]:
    """The HTTP client would send a file in pieces of 16 KiB."""
    return iter(lambda: file.read(2**20), b"")
