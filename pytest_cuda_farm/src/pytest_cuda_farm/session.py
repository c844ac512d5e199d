"""What the parts of the plugin share in one pytest process: the suite's files and the ids of its tests."""

from __future__ import annotations

import importlib.util
import os
import sys
import sysconfig
import tempfile
from functools import cached_property
from pathlib import Path

import pytest

from .journal import MESSAGE_LIMIT, shorten
from .nodeids import StableIds, file_of, without_folders

_ID = pytest.StashKey[str]()


class SuiteFiles:
    """The suite's code: the source, and the packages that its `--pyargs` name."""

    def __init__(self, start: Path, source: Path) -> None:
        self.start = start
        self.source = source
        self.packages: list[Path] = []
        self._names: dict[str, str | None] = {}

    def add_package(self, target: str) -> None:
        """For an argument under `--pyargs`. Raises what the import of a parent package raises."""
        if folder := _package_folder(target):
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

    def settle(self) -> None:
        """Looks the folders up now, and not within a test, which may have mocked or be counting those calls."""
        self.portable("/")

    def message(self, text: str) -> str:
        """The same from one job to the next, so that a finding keeps its key."""
        return shorten(self.portable(text), MESSAGE_LIMIT)

    def message_of(self, error: BaseException) -> str:
        try:
            return self.message(str(error))
        except Exception:
            return "<the exception can't be printed>"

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


def _package_folder(target: str) -> Path | None:
    name = file_of(target)
    if not all(part.isidentifier() for part in name.split(".")) or os.path.isfile(name):
        return None
    spec = importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin).parent if spec and spec.origin else None


class FarmSession:
    def __init__(self, start: Path, source: Path) -> None:
        """Ids are relative to `start`, and `{source}` in them stands for `source`."""
        self.files = SuiteFiles(start, source)
        self._stable_ids = StableIds()
        self._by_node_id: dict[str, str] = {}

    def id_of(self, node: pytest.Item | pytest.Collector) -> str:
        """The farm's id. It is fixed at the first call, before plugins reorder items or add `@group` to them."""
        if _ID not in node.stash:
            name = self.files.name(node.path) + self._names_in(node.nodeid)
            node.stash[_ID] = self._stable_ids.add(name) if isinstance(node, pytest.Item) else name
        return node.stash[_ID]

    def id_for(self, node_id: str) -> str:
        """As `id_of`, from pytest's id alone, which is all that xdist's controller has."""
        if node_id not in self._by_node_id:
            self._by_node_id[node_id] = self._stable_ids.add(file_of(node_id) + self._names_in(node_id))
        return self._by_node_id[node_id]

    def _names_in(self, node_id: str) -> str:
        _, separator, names = node_id.partition("::")
        return separator + self.files.portable(names)


SESSION = pytest.StashKey[FarmSession]()
"""In `config.stash` while a run is recorded."""
