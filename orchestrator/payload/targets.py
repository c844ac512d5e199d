"""Decide which paths pytest collects: the suite's or the user's, less those that are left out."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path

import pytest

from .ids import file_of
from .naming import suite_files
from .plan import own_plan


class Targets:
    def __init__(self, config: pytest.Config, parser: pytest.Parser) -> None:
        self._config = config
        self._parser = parser
        self._plan = own_plan()
        self._files = suite_files()
        self._left_out: list[Path] = []

    def choose(self) -> list[str]:
        own, extra = self._paths_among(self._plan.args), self._paths_among(self._plan.extra_args)
        if self._config.getoption("pyargs"):
            for folder in filter(None, map(_package_folder, own)):
                self._files.add_package(folder)
        roots = [self._files.start, *self._files.packages]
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
        if self._files.packages and not os.path.exists(self._files.start / file):
            root = os.path.commonpath(self._files.packages)
            if os.path.exists(os.path.join(root, file)):
                return os.path.join(root, target)
        return target

    def _can_collect(self, target: str) -> bool:
        path = Path(os.path.normpath(self._files.start / file_of(target)))
        return not self.is_left_out(path) and self._files.name(path) not in self._plan.fatal_collectors


def _package_folder(target: str) -> Path | None:
    """A package that fails to import raises here. pytest itself would only say that it wasn't found."""
    name = file_of(target)
    if not all(part.isidentifier() for part in name.split(".")) or os.path.isfile(name):
        return None
    spec = importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin).parent if spec and spec.origin else None
