"""Copies of users' files, kept in the cache under a digest of their content."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from orchestrator.config.home import Home
from orchestrator.environments.cache import digest, file_digest
from orchestrator.model.errors import BadInput, Unavailable

Files = dict[str, Path]
"""Where each file is now, by its path in the copy. An empty folder counts as a file."""

MAX_FILES = 200_000
MAX_BYTES = 4 * 2**30

_CLUTTER = frozenset(
    {".git", ".hg", ".svn", ".tox", ".nox", ".pixi", ".hypothesis", ".pytest_cache", "__pycache__", "node_modules"}
)
_MARKS_OF_CLUTTER = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})


def list_files(folder: Path, home: Home) -> Files:
    """Links are followed, so that the copy stands alone. Those that dangle or lead in a circle are dropped."""
    database = (Path(f"{home.database}{suffix}") for suffix in ("", "-wal", "-shm"))
    state = frozenset(path.resolve() for path in (home.root, home.cache, home.work, home.owners, *database))
    files: Files = {}
    size = 0
    try:
        for name, path in _walk(folder.resolve(), "", state):
            files[name] = path
            size += path.stat().st_size
            if len(files) > MAX_FILES or size > MAX_BYTES:
                limit = f"{MAX_FILES:,} files or {MAX_BYTES // 2**30} GiB"
                raise BadInput(f"{folder}: larger than the limit of {limit} for a source; give a smaller folder")
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}") from error
    return files


def _walk(folder: Path, prefix: str, barred: frozenset[Path]) -> Iterator[tuple[str, Path]]:
    names = sorted(os.listdir(folder))
    if prefix and _MARKS_OF_CLUTTER.intersection(names):
        return
    if prefix and not names:
        yield prefix, folder
    barred |= {folder, *folder.parents}
    for name in names:
        path = Path(os.path.realpath(folder / name)) if (folder / name).is_symlink() else folder / name
        if name in _CLUTTER or path in barred:
            continue
        if os.path.isdir(path):
            yield from _walk(path, f"{prefix}{name}/", barred)
        elif os.path.isfile(path):
            yield prefix + name, path


def freeze(files: Files, home: Home) -> Path:
    """The folder that holds the copy. Its name is the digest."""
    sources = home.cache / "sources"
    try:
        frozen = sources / _content_digest(files)
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}") from error
    try:
        if not frozen.is_dir():
            frozen = _copy(files, sources)
        os.utime(frozen)
    except OSError as error:
        raise Unavailable(f"can't copy files to {sources}: {error}") from error
    return frozen


def _copy(files: Files, sources: Path) -> Path:
    sources.mkdir(parents=True, exist_ok=True)
    # FARM_HOME may lie in a checkout, which these copies must not make dirty.
    (sources.parent / ".gitignore").write_text("*\n")
    with tempfile.TemporaryDirectory(dir=sources, prefix=".copying-") as scratch:
        copy = Path(scratch, "copy")
        copy.mkdir()
        for name, path in files.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                (copy / name).mkdir()
            else:
                shutil.copyfile(path, copy / name)
                (copy / name).chmod(0o755 if _is_program(path) else 0o644)
        # Named after what was copied, in case a file was saved in the meantime.
        frozen = sources / _content_digest({name: copy / name for name in files})
        try:
            copy.rename(frozen)
        except OSError:
            if not frozen.is_dir():
                raise
    return frozen


def _content_digest(files: Files) -> str:
    return digest({name: path.is_dir() or (file_digest(path), _is_program(path)) for name, path in files.items()})


def _is_program(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)
