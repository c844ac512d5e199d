"""Recover the exceptions that are lost between unittest and pytest."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import SkipTest

import pytest

Raised = pytest.ExceptionInfo[BaseException]


class UnittestCauses:
    def __init__(self) -> None:
        self._expected_failure: BaseException | None = None
        self._skip: SkipTest | None = None

    @contextmanager
    def watching(self, item: pytest.Item) -> Iterator[None]:
        add_expected_failure = getattr(item, "addExpectedFailure", None)
        if add_expected_failure is None:
            yield
            return

        def note_expected_failure(case: object, excinfo: Any, *args: Any, **kwargs: Any) -> None:
            self._expected_failure = excinfo[1] if isinstance(excinfo, tuple) else None
            add_expected_failure(case, excinfo, *args, **kwargs)

        def note_skip(skip: SkipTest, *args: object) -> None:
            Exception.__init__(skip, *args)
            self._skip = skip

        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(vars(item), "addExpectedFailure", note_expected_failure)
            if sys.version_info < (3, 11):  # it reports a skip only after the exception is gone
                patch.setattr(SkipTest, "__init__", note_skip)
            yield

    def error_of(self, raised: Raised | None, reported: Raised | None) -> BaseException | None:
        """From a phase's exception before and after its report was made."""
        # pytest swaps a SkipTest for a skip of its own, which has lost the context.
        excinfo = raised if raised and isinstance(raised.value, SkipTest) else reported
        return self._original(excinfo.value) if excinfo else None

    def _original(self, error: BaseException) -> BaseException:
        """What the test raised, where `error` is pytest's stand-in. Nothing is kept, as frames hold GPU memory."""
        expected_failure, skip = self._expected_failure, self._skip
        self._expected_failure = self._skip = None
        if expected_failure is not None and isinstance(error, pytest.xfail.Exception):
            return expected_failure
        if isinstance(error, pytest.skip.Exception):
            if isinstance(error.__context__, SkipTest):
                return error.__context__
            if skip is not None and str(skip) == error.msg:
                return skip
        return error
