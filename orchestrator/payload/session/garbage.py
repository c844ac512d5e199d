"""How often Python's garbage collector runs in a job's pytest processes."""

from __future__ import annotations

import gc

import pytest

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class GarbageHooks:
    """Imports make many objects that stay, so it runs seldom until the tests start. If `lazy`, it stays that way."""

    def __init__(self, *, lazy: bool) -> None:
        self._lazy = lazy
        self._usual = gc.get_threshold()[0]
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        """xdist's controller collects nothing, and so stays lazy: it mostly makes reports that it keeps to the end."""
        if self._lazy:
            gc.freeze()
        elif gc.get_threshold()[0] == _OBJECTS_BETWEEN_COLLECTIONS:  # unless the suite has chosen its own
            gc.set_threshold(self._usual)

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self, config: pytest.Config) -> None:
        """pytest and then Python would search all that is left for cycles, while the job still holds its GPU."""
        if self._lazy or config.pluginmanager.has_plugin("dsession"):
            gc.freeze()
