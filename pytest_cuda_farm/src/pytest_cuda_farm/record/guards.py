"""Finds the source text of the condition that led to a skip. It only reads files, and runs none of the suite's code."""

from __future__ import annotations

import linecache
import sys
from contextlib import suppress
from dataclasses import replace
from types import ModuleType

from ..journal import ResultRecord
from ..outline import Work
from ..session import SuiteFiles
from ..trace.conditions import CodeLine
from ..trace.source import SourceLine, conditions_for

_LONGEST = 1000


class Guards:
    def __init__(self, files: SuiteFiles) -> None:
        self._files = files
        self._paths: dict[str, str] = {}
        self._found: dict[tuple[str, str], str | None] = {}

    def added_to(self, result: ResultRecord) -> ResultRecord:
        if result.outcome != "skipped" or not result.location or not result.reason:
            return result
        key = result.location, result.reason
        if key not in self._found:
            self._found[key] = None
            with suppress(Exception):  # the outcome stands without it
                self._found[key] = self._find(*key)
        condition = self._found[key]
        return replace(result, work=replace(result.work or Work(), condition=condition)) if condition else result

    def _find(self, location: str, reason: str) -> str | None:
        file, _, line = location.rpartition(":")
        if file not in self._paths:
            self._note_modules()
        path = self._paths.get(file) or str(self._files.source / file)
        here = SourceLine(CodeLine(path, int(line), ""))
        if here.skips():
            found = [here.path_condition()]
        else:
            # A mark doesn't know where it was made, so it is found by its reason: on the test, or under a name.
            found = here.conditions_for(reason) or conditions_for(path, reason) or self._elsewhere(reason)
        text = " or ".join(f"({each})" if len(found) > 1 else each for each in found)
        return text[:_LONGEST] or None

    def _elsewhere(self, reason: str) -> list[str]:
        paths = [path for path in self._paths.values() if any(reason in line for line in linecache.getlines(path))]
        return sorted({each for path in paths for each in conditions_for(path, reason)})

    def _note_modules(self) -> None:
        for module in list(sys.modules.values()):
            if issubclass(type(module), ModuleType):
                path = object.__getattribute__(module, "__dict__").get("__file__")  # a lazy module stays unloaded
                if isinstance(path, str) and path.endswith(".py") and (name := self._files.relative(path)):
                    self._paths[name] = path
