"""Follows the marks and launches of one pytest process, and gives each test its work."""

from __future__ import annotations

import inspect
import os
import re
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path, PurePath
from sys import _getframe, exc_info
from types import ModuleType
from typing import Any
from unittest import SkipTest

import pytest

from ..journal import shorten
from ..outline import Caught, Function, Outline, Work
from ..session import SESSION, SuiteFiles
from .launches import Launches
from .loader import MarkingFinder
from .marking import CATCH, MARKS

if sys.platform != "win32":
    from resource import RUSAGE_CHILDREN, getrusage

SWITCH = "FARM_WORK"

_MOST_CAUGHT = 8
_LOOKS_PER_HANDLER = 20
_MOST_MESSAGE = 300
_CONTROL_FLOW = (StopIteration, StopAsyncIteration, SkipTest)
_TEST_CODE = re.compile(r"(^|[/_])(tests?|testing|conftest)([/_.]|$)")
_INSTALLED = re.compile(r"(^|/)(site|dist)-packages/")
_PROFILING = re.compile(r"cupti|kineto|proton|(?<![a-z])profiler|^profile$", re.IGNORECASE)
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")


class Marks(ModuleType):
    """The marks of one file. The first read of one in a test is noted, and leaves an attribute for the later reads."""

    def __init__(self, tracker: WorkTracker, outline: Outline, ids: list[str]) -> None:
        super().__init__(MARKS)
        self._tracker, self._outline, self._ids = tracker, outline, {f"m{n}": id for n, id in enumerate(ids)}

    def __getattr__(self, name: str) -> None:
        if (id := self._ids.get(name)) is None:
            raise AttributeError(name)
        # A compiler that reads the attribute hasn't run the code.
        if _getframe(1).f_globals.get(MARKS) is self:
            try:
                self._tracker.hit(self, name, id)
            except Exception:  # such as at the recursion limit: the suite's code must go on as it would have
                return

    def __reduce__(self) -> tuple[object, ...]:
        """cloudpickle sends a function's globals along, to a process that may lack this plugin."""
        return ModuleType, (MARKS,), dict.fromkeys(self._ids)


class WorkTracker:
    """A pytest plugin, in each process that runs tests."""

    def __init__(self, config: pytest.Config, suite: SuiteFiles) -> None:
        self._config, self._suite = config, suite
        self._function: tuple[str, Function | None] = ("", None)
        self.finder = MarkingFinder(config, self._own_name, self._marks_for)
        self._outlines: dict[str, Outline] = {}
        self._unsent: list[Outline] = []
        self._files: dict[str, str] = {}
        self._searched: set[str] = set()
        self._unnamed: dict[str, Path] = {}
        """The searched files that `python_files` passes over."""
        self._checks: set[str] = set()
        self._profiling: set[str] = set()
        self._read: list[tuple[Marks, str]] = []
        self._looks: Counter[tuple[Marks, str]] = Counter()
        self._own: set[str] = set()
        self._shared: set[str] = set()
        self._sharing = 1
        """Above 0 between tests and within a fixture of a wider scope."""
        self._catches: dict[Caught, None] = {}
        self._lasting: dict[str, dict[Caught, None]] = {}
        """By the file that caught them."""
        self._launches: Launches | None = None
        self._test_launches: list[tuple[int, list[str]] | None] = []
        self._children_before: object = None

    def take_outlines(self) -> list[Outline]:
        unsent, self._unsent = self._unsent, []
        while self._unnamed:
            file, path = self._unnamed.popitem()
            with suppress(Exception):  # nothing imports it, so it needn't be valid Python
                if file not in self._outlines and b"test" in path.read_bytes().lower():
                    outline = self.finder.marked(str(path), file, rewritten=False).outline
                    unsent += [outline] if outline.strays else []
        return [it if it.file in self._searched else replace(it, strays=[]) for it in unsent]

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> None:
        """pytest also offers the neighbours of the paths that it was given."""
        asked = file_path.suffix == ".py" and any(map(parent.session.isinitpath, (file_path, *file_path.parents)))
        if asked and (file := self._own_name(str(file_path), rewritten=False)):
            self._searched.add(file)
            if not self.finder.naming.takes_file(file_path):
                self._unnamed[file] = file_path

    def collection_work(self, file: str) -> Work | None:
        """For a module or class that skipped or failed as it was collected."""
        caught = _latest(self._caught_before(file))
        return Work(caught_before=caught) if caught else None

    def start(self, item: pytest.Item) -> None:
        self._launches = self._launches or Launches()
        # A test that profiles needs CUPTI's one subscription for itself.
        if self._files.get(str(item.path)) in self._profiling or _PROFILING.search(item.nodeid):
            self._launches.unsubscribe()
        else:
            self._launches.subscribe()
        self._share(-self._sharing)
        self._own, self._catches, self._test_launches = set(), {}, []
        self._function = self._function_of(item)
        self._children_before = _children()

    def finish(self, item: pytest.Item) -> Work:
        self._share(1 - self._sharing)
        counted = [each for each in self._test_launches if each]
        shared, self._shared = self._shared, set()
        children = _children()
        file, function = self._function
        before = self._caught_before(self._files.get(str(item.path)))
        return Work(
            function=f"{file}::{function.name}" if function else None,
            marks=tuple(sorted(self._own)),
            checks=len(self._own & self._checks),
            shared=tuple(sorted(shared & self._checks)),
            caught=_latest(self._catches),
            caught_before=_latest({catch: None for catch in before if catch not in self._catches}),
            launches=sum(count for count, _ in counted) if counted and all(self._test_launches) else None,
            kernels=tuple(sorted({kernel for _, kernels in counted for kernel in kernels})),
            children=children != self._children_before or children[-1],
        )

    def hit(self, marks: Marks, name: str, id: str) -> None:
        if id == CATCH:
            self._note_catch(marks._outline)
            self._looks[marks, name] += 1
            if self._looks[marks, name] < _LOOKS_PER_HANDLER:
                return
        else:
            (self._shared if self._sharing else self._own).add(id)
        vars(marks)[name] = None
        self._read.append((marks, name))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: pytest.FixtureRequest) -> Generator[None, None, None]:
        """What such a fixture does falls to whichever test is first or last, so it is no test's own work."""
        if fixturedef.scope == "function":
            yield
            return
        # Finalizers run last in, first out, so these two enclose the fixture's own.
        request.addfinalizer(lambda: self._share(-1))
        self._share(1)
        yield
        self._share(-1)
        request.addfinalizer(lambda: self._share(1))

    def pytest_unconfigure(self) -> None:
        self.finder.remove()
        if self._launches:
            self._launches.unsubscribe()

    def _share(self, change: int) -> None:
        launches = self._launches.take() if self._launches else None
        if not self._sharing:
            self._test_launches.append(launches)
        self._sharing += change
        while self._read:
            marks, name = self._read.pop()
            vars(marks).pop(name, None)
        self._looks.clear()

    def _own_name(self, path: str, rewritten: bool) -> str | None:
        """Test code, as opposed to the code under test, which may lie in the same source."""
        if not (file := self._suite.relative(path)) or _INSTALLED.search(file):
            return None
        # Ids may start inside the folder of tests, whose name then isn't part of `file`.
        folders = [folder.name for folder in self._suite.packages if PurePath(path).is_relative_to(folder)]
        folders += [name for name in [self._suite.start.name] if name in ("test", "tests") and ".." not in file]
        place = "/".join([*folders, file])
        patterns = self._config.getini("python_files")
        is_test = rewritten or _TEST_CODE.search(place) or any(fnmatch(PurePath(file).name, it) for it in patterns)
        if is_test:
            self._files[path] = file
        return file if is_test else None

    def _marks_for(self, outline: Outline, ids: list[str]) -> Marks:
        if outline.file not in self._outlines:
            self._unsent.append(outline)
        self._outlines[outline.file] = outline
        self._checks.update(check.id for function in outline.functions for check in function.checks)
        names = {*outline.imports, *(name for function in outline.functions for name in function.uses)}
        if any(map(_PROFILING.search, names)):
            self._profiling.add(outline.file)
        return Marks(self, outline, ids)

    def _function_of(self, item: pytest.Item) -> tuple[str, Function | None]:
        """A test may be inherited from another file, and wrapped by decorators."""
        try:
            function = item.function  # type: ignore[attr-defined]
            code = inspect.unwrap(getattr(getattr(function, "hypothesis", None), "inner_test", function)).__code__
            outline = self._outlines[self._files[code.co_filename]]
        except Exception:
            return "", None
        # The code's first line is that of its first decorator.
        later = outline.functions[bisect_left(outline.functions, code.co_firstlineno, key=lambda it: it.line) :]
        return outline.file, next((it for it in later if it.name.rpartition(".")[2] == code.co_name), None)

    def _note_catch(self, outline: Outline) -> None:
        _, error, trail = exc_info()
        if not (trail and isinstance(error, (Exception, SystemExit))) or isinstance(error, _CONTROL_FLOW):
            return
        here = trail.tb_lineno or 0
        file, line = outline.file, here
        while trail:
            if passed := self._files.get(trail.tb_frame.f_code.co_filename):
                file, line = passed, trail.tb_lineno or 0
            trail = trail.tb_next
        message = _ADDRESS.sub("0x...", shorten(self._suite.message_of(error), _MOST_MESSAGE))
        catch = Caught(type(error).__name__, message, file, line)
        self._catches[catch] = None
        is_cached = any(it.once and it.line <= here <= it.end for it in outline.functions)
        lasting = self._lasting.setdefault(outline.file, {})
        if (self._sharing or is_cached) and len(lasting) < _MOST_CAUGHT:
            lasting[catch] = None

    def _caught_before(self, file: str | None) -> dict[Caught, None]:
        if not self._lasting or file not in self._outlines:
            return {}
        imports, folder = {*self._outlines[file].imports}, PurePath(file).parent
        found: dict[Caught, None] = {}
        for other, catches in self._lasting.items():
            path = PurePath(other)
            module = path.parent.name if path.stem == "__init__" else path.stem
            if other == file or module in imports or (module == "conftest" and folder.is_relative_to(path.parent)):
                found |= catches
        return found


_TRACKER = pytest.StashKey[WorkTracker]()


def work_tracker(config: pytest.Config) -> WorkTracker | None:
    """The first call starts it, and should come before any conftest is loaded."""
    if os.environ.get(SWITCH, "").lower() in ("0", "off"):
        return None
    if _TRACKER not in config.stash:
        tracker = config.stash[_TRACKER] = WorkTracker(config, config.stash[SESSION].files)
        tracker.finder.install()
        config.pluginmanager.register(tracker)
    return config.stash[_TRACKER]


def _latest(catches: dict[Caught, None]) -> tuple[Caught, ...]:
    """They are nearest to the skip or the return that they led to."""
    return tuple(catches)[-_MOST_CAUGHT:]


def _children() -> tuple[object, str, bool]:
    """Changes when a child process has ended or multiprocessing has made one. The last part: one of those is alive."""
    processes = sys.modules.get("multiprocessing.process")
    made = repr(getattr(processes, "_process_counter", "count(1)")).strip("'")
    ended = None if sys.platform == "win32" else getrusage(RUSAGE_CHILDREN)
    return ended, made, bool(getattr(processes, "_children", None))
