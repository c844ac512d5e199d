"""Decides which paths pytest collects, and shares the rewriting of their assertions among the workers."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import pytest

from pytest_cuda_farm.nodeids import file_of
from pytest_cuda_farm.work.tracker import work_tracker

from .state import JobSession


class Targets:
    """The suite's paths or the user's, less those that are left out."""

    def __init__(self, job: JobSession, config: pytest.Config, parser: pytest.Parser) -> None:
        self._config = config
        self._parser = parser
        self._plan = job.plan
        self.files = job.files
        self._left_out: list[Path] = []

    def choose(self) -> list[str]:
        own, extra = self._paths_among(self._plan.args), self._paths_among(self._plan.extra_args)
        if self._config.getoption("pyargs"):
            for target in own:
                self.files.add_package(target)  # raises for a broken package, which pytest would only call missing
        roots = [self.files.start, *self.files.packages]
        self._left_out = [Path(os.path.normpath(root / path)) for root in roots for path in self._plan.leave_out]
        chosen = [self._located(target) for target in extra] or self._config.args
        return [target for target in chosen if self._can_collect(target)]

    def is_left_out(self, path: Path) -> bool:
        return any(path.is_relative_to(left_out) for left_out in self._left_out)

    def _paths_among(self, args: list[str]) -> list[str]:
        """Only pytest's parser knows which words are the values of options."""
        known, others = self._parser.parse_known_and_unknown_args(args)
        return [*known.file_or_dir, *(word for word in others if not word.startswith("-"))]

    def _located(self, target: str) -> str:
        """Lets an id, as the farm shows it, name a test that ships in a package."""
        file = file_of(target)
        if self.files.packages and not os.path.exists(self.files.start / file):
            root = os.path.commonpath(self.files.packages)
            if os.path.exists(os.path.join(root, file)):
                return os.path.join(root, target)
        return target

    def _can_collect(self, target: str) -> bool:
        path = Path(os.path.normpath(self.files.start / file_of(target)))
        return not self.is_left_out(path) and self.files.name(path) not in self._plan.fatal_collectors


def rewrite_share(config: pytest.Config, targets: Targets) -> None:
    """In a fresh source, each worker would rewrite every file. One that is missed here is rewritten on import."""
    worker = getattr(config, "workerinput", {})
    count = worker.get("workercount", 1)
    tracker = work_tracker(config)
    if count < 2 or not tracker or sys.dont_write_bytecode or config.getoption("assertmode") != "rewrite":
        return
    number = int(worker["workerid"].removeprefix("gw")) if worker["workerid"][2:].isdecimal() else 0
    for file in sorted(set(_test_files(config, targets)))[number::count]:
        # A file that warns stays uncached, since the suite's own filters decide whether that is an error.
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("error")
            tracker.finder.prepare(str(file))


def _test_files(config: pytest.Config, targets: Targets) -> Iterator[Path]:
    files = targets.files
    wanted, shunned = config.getini("python_files"), config.getini("norecursedirs")
    for target in config.args:
        top = Path(os.path.normpath(files.start / target))
        for folder, folders, names in os.walk(top) if Path(os.path.realpath(top)).is_relative_to(files.source) else ():
            folders[:] = [name for name in folders if not _matches(name, shunned)]
            found = (Path(folder, name) for name in names if name.endswith(".py") and _matches(name, wanted))
            yield from (file for file in found if file.is_file() and not targets.is_left_out(file))


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)
