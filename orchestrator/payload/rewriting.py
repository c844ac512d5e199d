"""Share pytest's rewriting of assertions among the workers. In a fresh source, each would rewrite every file."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import pytest

from .naming import suite_files
from .targets import Targets


def rewrite_share(config: pytest.Config, targets: Targets) -> None:
    """Fills pytest's cache in the job's own source. A file that is missed here is rewritten on import, as usual."""
    worker = getattr(config, "workerinput", {})
    count = worker.get("workercount", 1)
    if count < 2 or sys.dont_write_bytecode or config.getoption("assertmode") != "rewrite":
        return
    number = int(worker["workerid"].removeprefix("gw")) if worker["workerid"][2:].isdecimal() else 0
    for file in sorted(set(_test_files(config, targets)))[number::count]:
        # A file that warns stays uncached, since the suite's own filters decide whether that is an error.
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("error")
            _rewrite(file, config)


def _test_files(config: pytest.Config, targets: Targets) -> Iterator[Path]:
    files = suite_files()
    wanted, shunned = config.getini("python_files"), config.getini("norecursedirs")
    for target in config.args:
        top = Path(os.path.normpath(files.start / target))
        for folder, folders, names in os.walk(top) if Path(os.path.realpath(top)).is_relative_to(files.source) else ():
            folders[:] = [name for name in folders if not _matches(name, shunned)]
            found = (Path(folder, name) for name in names if name.endswith(".py") and _matches(name, wanted))
            yield from (file for file in found if file.is_file() and not targets.is_left_out(file))


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _rewrite(file: Path, config: pytest.Config) -> None:
    """pytest has no public way to rewrite a file without running it. If these change, only the saving is lost."""
    from _pytest.assertion import rewrite

    cached = rewrite.get_cache_dir(file) / (file.stem + rewrite.PYC_TAIL)
    if not cached.exists():
        stamp, code = rewrite._rewrite_test(file, config)
        cached.parent.mkdir(parents=True, exist_ok=True)
        rewrite._write_pyc(config.stash[rewrite.assertstate_key], code, stamp, cached)
