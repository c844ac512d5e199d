"""Name tests and files relative to the suite, wherever it is installed."""

from __future__ import annotations

import os
import sys
import sysconfig
import tempfile
from functools import cache, cached_property
from pathlib import Path

import pytest

from .ids import StableIds, without_folders
from .plan import own_plan


class SuiteFiles:
    """The suite's code: the source, and the packages that its `--pyargs` name."""

    def __init__(self, start: Path, source: Path) -> None:
        self.start = start
        self.source = source
        self.packages: list[Path] = []
        self._names: dict[str, str | None] = {}

    def add_package(self, folder: Path) -> None:
        self.packages.append(folder)
        self._names.clear()

    def relative(self, file: str | Path) -> str | None:
        """None for a file that isn't the suite's."""
        key = str(file)
        if key not in self._names:
            self._names[key] = None if key.startswith("<") else self._relative(self.start / file)
        return self._names[key]

    def name(self, file: str | Path) -> str:
        """As `relative`, but other files go by their path on `sys.path`, or in full."""
        if relative := self.relative(file):
            return relative
        path = Path(file)
        homes = [entry for entry in sys.path if entry and path.is_relative_to(entry)]
        return (path.relative_to(max(homes, key=len)) if homes else path).as_posix()

    def portable(self, text: str) -> str:
        """Without the folders that differ from one job or environment to the next."""
        return without_folders(text, self._places) if os.sep in text or "/" in text else text

    @cached_property
    def _places(self) -> dict[str, str]:
        places = {
            str(self.source): "{source}",
            tempfile.gettempdir(): "{tmp}",
            sysconfig.get_path("purelib"): "{site-packages}",
        }
        # A system Python's prefix is /usr, which tests name for reasons of their own.
        return places | ({sys.prefix: "{prefix}"} if sys.prefix != sys.base_prefix else {})

    def _relative(self, path: Path) -> str | None:
        if path.is_relative_to(self.source):
            return Path(os.path.relpath(path, self.start)).as_posix()
        # With several packages, ids under each could collide, so they start from what the packages share.
        if any(path.is_relative_to(package) for package in self.packages):
            return path.relative_to(os.path.commonpath(self.packages)).as_posix()
        return None


@cache
def suite_files() -> SuiteFiles:
    return SuiteFiles(Path.cwd(), Path(own_plan().source))


_ID = pytest.StashKey[str]()
_stable_ids = StableIds()


def id_of(node: pytest.Item | pytest.Collector) -> str:
    """The farm's id. It is fixed at the first call, before plugins reorder items or add `@group` to them."""
    if _ID not in node.stash:
        _, separator, rest = node.nodeid.partition("::")
        name = suite_files().name(node.path) + separator + suite_files().portable(rest)
        node.stash[_ID] = _stable_ids.add(name) if isinstance(node, pytest.Item) else name
    return node.stash[_ID]
