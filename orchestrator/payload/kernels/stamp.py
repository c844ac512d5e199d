"""A digest of what decides a compiler's output and isn't in the lock: installed files, the GPU and the driver."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

MOST_INSTALLED_FILES = 500_000
_BY_PRODUCTS = frozenset({"__pycache__", ".git", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH")
_TOOLKIT_PARTS = ("bin", "include", "lib", "lib64", "nvvm")
_LOADER_CACHE = Path("/etc/ld.so.cache")
_COMPILER_LIBRARY = re.compile(rb"(?<=\0)/[^\0]*/lib(?:nvrtc|nvvm|nvJitLink)[^\0]*")


class InDoubt(Exception):
    """No stamp can be trusted. The text completes "since …"."""


def machine_stamp(facts: Mapping[str, Any], gpus: int) -> str:
    models = sorted({gpu.get("name") or "" for gpu in facts.get("gpus") or ()})
    if gpus and not (models and all(models) and facts.get("driver")):
        raise InDoubt("the probe didn't tell the GPU and its driver")
    return hashlib.sha256(json.dumps([models, facts["driver"]] if gpus else []).encode()).hexdigest()


def files_stamp(env: Mapping[str, str], job: Path, ignored: Iterable[str], unchanged_since: float) -> str:
    """By names, sizes and times, since a version number survives a rebuild or an edit."""
    lines = []
    for path, status in _files([path for path in _installed(env) if not Path(path).is_relative_to(job)], ignored):
        # Neither will do alone: uv links its files into other environments, and a copy may be dated ahead.
        if min(status.st_ctime, status.st_mtime) > unchanged_since:
            raise InDoubt(f"{path} changed while the job ran")
        lines.append(f"{os.path.basename(path)} {status.st_size} {status.st_mtime_ns}")
    return _digest(lines)


class SetUpFiles:
    """What set-up commands put into the job's own folders, as `pip install --target` does. Made before they run."""

    def __init__(self, folders: Iterable[Path], ignored: Iterable[Path]) -> None:
        self._folders, self._ignored = list(map(str, folders)), list(map(str, ignored))
        self._began = time.time()
        self._before = {path: _version(status) for path, status in _files(self._folders, self._ignored)}

    def stamp(self) -> str:
        """By content, since their times differ in every job. What they only link to is older, and may be a toolkit."""
        lines = []
        for path, status in _files(self._folders, self._ignored):
            if stat.S_ISREG(status.st_mode) and self._before.get(path) != _version(status):
                is_linked = status.st_ctime < self._began and os.path.realpath(path) != path
                mark = _version(status) if is_linked else hashlib.sha256(Path(path).read_bytes()).hexdigest()
                lines.append(f"{os.path.relpath(path, self._folders[0])} {mark}")
        return _digest(lines)


def _files(roots: Iterable[str], ignored: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    seen = {(status.st_dev, status.st_ino) for status in map(_status, ignored) if status}
    waiting, count = list(roots), 0
    while waiting:
        if not (status := _status(path := waiting.pop())):
            continue
        if not stat.S_ISDIR(status.st_mode):
            if (count := count + 1) > MOST_INSTALLED_FILES:
                raise InDoubt(f"its packages and toolkit have over {MOST_INSTALLED_FILES:,} files")
            yield path, status
        elif (status.st_dev, status.st_ino) not in seen:
            seen.add((status.st_dev, status.st_ino))
            with suppress(PermissionError):
                waiting += [f"{path}{os.sep}{name}" for name in sorted(os.listdir(path)) if name not in _BY_PRODUCTS]


def _version(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _installed(env: Mapping[str, str]) -> Iterator[str]:
    searched = (folder for name in _SEARCH_PATHS for folder in env.get(name, "").split(os.pathsep))
    yield from filter(os.path.isabs, [*sys.path, *searched])
    yield from sorted(_editable_projects())
    yield from (os.path.join(prefix, "conda-meta") for prefix in (sys.base_prefix, env.get("CONDA_PREFIX")) if prefix)
    for toolkit in filter(None, [env.get("CUDA_HOME"), env.get("CUDA_PATH"), "/usr/local/cuda", _toolkit_on_path(env)]):
        yield from (os.path.join(toolkit, part) for part in _TOOLKIT_PARTS)
    programs = ("nvcc", "ptxas", env.get("CC", "gcc"), env.get("CXX", "g++"))
    yield from filter(None, (shutil.which(program, path=env.get("PATH")) for program in programs))
    with suppress(OSError):
        yield from map(os.fsdecode, _COMPILER_LIBRARY.findall(_LOADER_CACHE.read_bytes()))


def _toolkit_on_path(env: Mapping[str, str]) -> str | None:
    """Not a distribution's, whose folder would be all of /usr."""
    nvcc = shutil.which("nvcc", path=env.get("PATH"))
    folder = Path(nvcc).resolve().parent.parent if nvcc else None
    return str(folder) if folder and (folder / "nvvm").is_dir() else None


def _editable_projects() -> Iterator[str]:
    """Those that an import hook finds aren't on `sys.path`."""
    for distribution in distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            path = unquote(urlsplit(origin["url"]).path)
            yield path.lstrip("/") if os.name == "nt" else path
