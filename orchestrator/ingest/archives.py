"""Yields the text files in a file, an archive or a folder, within the limits."""

import gzip
import lzma
import os
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, cast

from orchestrator.ingest import text
from orchestrator.ingest.text import MIB, UTF16_MARKS, storable
from orchestrator.model.errors import BadInput

_GZIP = b"\x1f\x8b"
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_SEE_ZIP64 = 0xFFFFFFFF
_INDEX_BYTES_PER_MEMBER = 500
_HEAD_BYTES = 512
_IN_MEMORY_BYTES = 8 * MIB
_PACKAGES = (".whl", ".egg", ".jar", ".conda", ".npz", ".pt", ".xlsx", ".docx")
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, ValueError, OverflowError)


class Member(NamedTuple):
    trail: tuple[str, ...]
    """Its names in the archives or folder that hold it. Empty for a file given by itself."""
    content: bytes


def describe(trail: tuple[str, ...], cause: object) -> str:
    names = ("".join(char if char.isprintable() else "?" for char in name[-300:]) for name in trail)
    return storable(": ".join([*names, str(cause)]))


def members(path: Path) -> Iterator[Member]:
    return _Unpacker().path(path)


def _is_clutter(name: str) -> bool:
    path = PurePosixPath(name.replace("\\", "/"))
    return "__MACOSX" in path.parts or ".git" in path.parts or path.name.startswith("._") or name.endswith(_PACKAGES)


@contextmanager
def _reading(trail: tuple[str, ...]) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise BadInput(describe(trail, error.strerror)) from None
        raise BadInput(describe(trail, "the compressed data is cut short or damaged; fetch the file again")) from None
    except RuntimeError:  # zipfile's word for a password or an unknown method.
        raise BadInput(describe(trail, "encrypted, or packed in an unknown way; unpack it first")) from None


class _Unpacker:
    """Counts bytes as they arrive, because an archive's own account of its sizes can be false."""

    def __init__(self) -> None:
        self._bytes = 0
        self._members = 0

    def path(self, path: Path) -> Iterator[Member]:
        with _reading(()):
            if not path.is_dir():
                with path.open("rb") as file:
                    yield from self._file(file, (), 0)
                return
            for entry in sorted(self._files_under(path)):
                trail = (entry.relative_to(path).as_posix(),)
                if not _is_clutter(trail[0]):
                    with _reading(trail), entry.open("rb") as file:
                        yield from self._file(file, trail, 0)

    def _files_under(self, folder: Path) -> Iterator[Path]:
        def refuse(error: OSError) -> None:
            raise BadInput(describe((str(error.filename),), error.strerror))

        for parent, folders, names in os.walk(folder, onerror=refuse):
            self._count(len(folders) + len(names), ())
            yield from (path for name in names if (path := Path(parent, name)).is_file())

    def _count(self, found: int, trail: tuple[str, ...]) -> None:
        self._members += found
        if self._members > text.MEMBERS:
            raise BadInput(describe(trail, f"more than the limit of {text.MEMBERS:,} files; give only the reports"))

    def _file(self, file: IO[bytes], trail: tuple[str, ...], depth: int) -> Iterator[Member]:
        head = file.read(_HEAD_BYTES)
        is_tar = head[257:262] == b"ustar"
        if not (is_tar or head.startswith((_GZIP, *_ZIP))):
            if b"\0" not in head or head.startswith(UTF16_MARKS):
                with self._copy(head, file, trail, text.REPORT_BYTES) as copy:
                    yield Member(trail, copy.read())
            elif not trail:
                yield Member(trail, head)
            return
        if depth == text.PACKING_DEPTH:
            raise BadInput(describe(trail, f"packed past the limit of {depth} layers; unpack it first"))
        with self._seekable(head, file, trail, depth) as packed:
            if head.startswith(_GZIP):
                with gzip.GzipFile(fileobj=packed, mode="rb") as unpacked:
                    yield from self._file(cast(IO[bytes], unpacked), trail, depth + 1)
            else:
                yield from (self._tar if is_tar else self._zip)(packed, trail, depth + 1)

    @contextmanager
    def _seekable(self, head: bytes, file: IO[bytes], trail: tuple[str, ...], depth: int) -> Iterator[IO[bytes]]:
        """Seeking back in compressed data would unpack it again each time."""
        if depth == 0 and file.seekable():
            file.seek(0)
            yield file
        else:
            with self._copy(head, file, trail, text.UNPACKED_BYTES) as copy:
                yield copy

    @contextmanager
    def _copy(self, head: bytes, file: IO[bytes], trail: tuple[str, ...], limit: int) -> Iterator[IO[bytes]]:
        """Large content waits on disk until it is known to fit."""
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as copy:
            chunk = head
            while chunk:
                self._bytes += copy.write(chunk)
                if copy.tell() > limit:
                    raise _too_large(trail, limit, "one file")
                if self._bytes > text.UNPACKED_BYTES:
                    raise _too_large(trail, text.UNPACKED_BYTES, "one import")
                chunk = file.read(MIB)
            copy.seek(0)
            yield copy

    def _zip(self, file: IO[bytes], trail: tuple[str, ...], depth: int) -> Iterator[Member]:
        if _index_bytes(file) > text.MEMBERS * _INDEX_BYTES_PER_MEMBER:
            self._count(text.MEMBERS + 1, trail)
        with zipfile.ZipFile(file) as archive:
            self._count(len(archive.infolist()), trail)
            for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
                if not entry.filename.endswith("/") and not _is_clutter(entry.filename):
                    with _reading((*trail, entry.filename)), archive.open(entry) as member:
                        yield from self._file(member, (*trail, entry.filename), depth)

    def _tar(self, file: IO[bytes], trail: tuple[str, ...], depth: int) -> Iterator[Member]:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for entry in archive:
                self._count(1, trail)
                if entry.isfile() and not _is_clutter(entry.name) and (member := archive.extractfile(entry)):
                    with _reading((*trail, entry.name)):
                        yield from self._file(member, (*trail, entry.name), depth)
            file.seek(archive.offset)
            if file.read(_HEAD_BYTES) != bytes(_HEAD_BYTES):  # tarfile takes a cut between members for the end.
                raise EOFError


def _index_bytes(file: IO[bytes]) -> int:
    """The size of a zip's list of members, which zipfile loads whole before they can be counted."""
    file.seek(max(file.seek(0, os.SEEK_END) - 66_000, 0))
    _, found, record = file.read().rpartition(_ZIP[1])
    size = int.from_bytes(record[8:12], "little")
    return size if found and size != _SEE_ZIP64 else 0


def _too_large(trail: tuple[str, ...], limit: int, what: str) -> BadInput:
    return BadInput(describe(trail, f"past the limit of {limit // MIB:,} MiB unpacked for {what}; import it in parts"))
