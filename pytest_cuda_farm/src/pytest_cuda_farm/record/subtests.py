"""Tells which of a test's subtests ran and which skipped."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Any

import pytest

from ..journal import ResultRecord
from ..outline import SkippedSubtest, Subtests
from ..session import SuiteFiles

_MOST_IDS = 200
_MOST_SKIPS = 50
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")


def is_subtest(report: pytest.TestReport) -> bool:
    return type(report).__name__.lower() == "subtestreport"  # pytest's own class, and that of pytest-subtests


class SubtestTally:
    """Of one try of one test."""

    def __init__(self, files: SuiteFiles) -> None:
        self._files = files
        self._names: Counter[str] = Counter()
        self._ran: list[str] = []
        self._skips: list[SkippedSubtest] = []

    def total(self) -> Subtests | None:
        if not self._names:
            return None
        ran, skips = self._ran, self._skips
        return Subtests(len(ran), len(skips), tuple(sorted(ran[:_MOST_IDS])), tuple(skips[:_MOST_SKIPS]))

    def add(self, report: pytest.TestReport, result: ResultRecord) -> None:
        context = getattr(report, "context", None)
        id = self._new_id(getattr(context, "msg", None), getattr(context, "kwargs", {}))
        if report.skipped:
            cause = result.cause if result.outcome == "skipped" else None  # an xfail expects its exception
            self._skips.append(SkippedSubtest(id, result.reason, result.location, cause))
        else:
            self._ran.append(id)

    @contextmanager
    def watching(self, item: pytest.Item) -> Iterator[None]:
        """pytest-subtests makes no report for a subtest of unittest that passes."""
        add_subtest = getattr(item, "addSubTest", None)
        if add_subtest is None:
            yield
            return

        def note_subtest(case: object, subtest: Any, excinfo: object) -> None:
            before = len(self._ran) + len(self._skips)
            add_subtest(case, subtest, excinfo)
            if excinfo is None and len(self._ran) + len(self._skips) == before:
                self._ran.append(self._new_id(getattr(subtest, "_message", None), getattr(subtest, "params", {})))

        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(vars(item), "addSubTest", note_subtest)
            yield

    def _new_id(self, message: object, parameters: Mapping[str, object]) -> str:
        name = message if isinstance(message, str) else ""
        with suppress(Exception):  # a parameter's own `__repr__` may raise
            name += repr(sorted(parameters.items()))
        name = _ADDRESS.sub("", self._files.portable(name))
        self._names[name] += 1
        return sha256(f"{name} {self._names[name]}".encode(errors="replace")).hexdigest()[:8]
