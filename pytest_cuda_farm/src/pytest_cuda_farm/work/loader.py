"""Imports the suite's own modules with marks in them, and caches their code beside pytest's."""

from __future__ import annotations

import ast
import hashlib
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import cache_from_source
from io import open_code
from pathlib import Path
from threading import get_ident
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import pytest

from .. import outline as shapes
from ..garbage import collector_paused
from ..outline import Outline
from . import marking, strays


class MarkedCode(NamedTuple):
    code: CodeType
    outline: Outline
    ids: list[str]


class MarkingFinder:
    """Asks the other finders, and takes over a suite's file where Python or pytest would have loaded it.

    A file that another plugin's loader claims is left to it, and the work of its tests is unknown.
    """

    def __init__(
        self,
        config: pytest.Config,
        name_of: Callable[[str, bool], str | None],
        marks_for: Callable[[Outline, list[str]], ModuleType],
    ) -> None:
        """`name_of` takes a path and whether pytest rewrites it, and gives None unless it is the suite's own."""
        self._config, self._name_of, self.marks_for = config, name_of, marks_for
        self._asking: set[tuple[int, str]] = set()
        self._version = hashlib.sha256(
            b"".join(Path(str(it.__file__)).read_bytes() for it in (marking, shapes, strays))
        ).digest()

    @property
    def naming(self) -> strays.Naming:
        return strays.Naming(*(self._config.getini(f"python_{part}") for part in strays.Naming._fields))

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []
        finders = (finder for finder in later if hasattr(finder, "find_spec"))
        # Another finder may also ask all the others.
        if (key := (get_ident(), name)) in self._asking:
            return None
        self._asking.add(key)
        try:
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking.discard(key)
        if spec is None or spec.origin is None:
            return spec
        rewriter: object = self._config.pluginmanager.rewrite_hook
        rewritten = spec.loader is rewriter
        if (rewritten or type(spec.loader) is SourceFileLoader) and (file := self._name_of(spec.origin, rewritten)):
            spec.loader = _Loader(self, name, spec.origin, file, spec.loader if rewritten else None)
        return spec

    def prepare(self, path: str) -> None:
        """Caches a test module's code without running it."""
        if file := self._name_of(path, True):
            self.marked(path, file, rewritten=True)

    @collector_paused()
    def marked(self, path: str, file: str, rewritten: bool) -> MarkedCode:
        with open_code(path) as stream:
            source = stream.read()
        pass_hook = rewritten and self._config.getini("enable_assertion_pass_hook")
        settings = repr(
            (path, file, rewritten, pass_hook, self.naming, pytest.__version__, sys.version, sys.flags.optimize)
        ).encode()
        stamp = hashlib.sha256(self._version + settings + source).digest()
        cached = Path(cache_from_source(path)).with_suffix(".farm.pyc")
        with suppress(OSError, EOFError, ValueError):
            if (content := cached.read_bytes()).startswith(stamp):
                code, described = marshal.loads(content[len(stamp) :])
                return MarkedCode(code, *pickle.loads(described))
        tree = ast.parse(source, path)
        found = strays.find_strays(tree, Path(path), self.naming)
        outline, ids = marking.mark(tree, file, asserts_run=rewritten or __debug__)
        outline.strays = found
        if rewritten:
            # pytest has no public way to rewrite a tree. If this one goes, files load unmarked.
            from _pytest.assertion.rewrite import rewrite_asserts

            rewrite_asserts(tree, source, path, self._config)
        marked = MarkedCode(compile(tree, path, "exec", dont_inherit=True), outline, ids)
        if not sys.dont_write_bytecode:
            with suppress(OSError):
                cached.parent.mkdir(parents=True, exist_ok=True)
                draft = cached.with_name(f"{cached.name}.{os.getpid()}")
                draft.write_bytes(stamp + marshal.dumps((marked.code, pickle.dumps((outline, ids)))))
                draft.replace(cached)
        return marked


class _Loader(SourceFileLoader):
    """Only `exec_module` differs, so runpy and the like get the code without marks."""

    def __init__(self, finder: MarkingFinder, name: str, path: str, file: str, rewriter: Any) -> None:
        super().__init__(name, path)
        self._finder, self._file, self._rewriter = finder, file, rewriter

    def __reduce__(self) -> tuple[object, ...]:
        return SourceFileLoader, (self.name, self.path)

    def exec_module(self, module: ModuleType) -> None:
        __tracebackhide__ = True
        marked = None
        # The usual loader then reports the error, or succeeds where only the marks were at fault.
        with suppress(Exception):
            if self._rewriter:
                # Or pytest would warn that a plugin was imported before it could be rewritten.
                self._rewriter._rewritten_names[module.__name__] = Path(self.path)
            marked = self._finder.marked(self.path, self._file, self._rewriter is not None)
        if marked is None and self._rewriter:
            self._rewriter.exec_module(module)
        elif marked is None:
            super().exec_module(module)
        else:
            vars(module)[marking.MARKS] = self._finder.marks_for(marked.outline, marked.ids)
            exec(marked.code, vars(module))
