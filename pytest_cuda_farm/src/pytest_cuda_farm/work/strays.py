"""Finds the functions of one file that are written as tests, where pytest won't look for them.

It reads only statements, and searches the file for a name only once a definition is in doubt, which is rare.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from functools import cached_property
from pathlib import PurePath
from typing import NamedTuple

from ..outline import Stray
from .marking import is_check, is_compiled, last_name

_NO_TEST = re.compile(r"fixture|overload|register|dispatch|property|setter|nottest|abstract|contextmanager")
_MARKING = re.compile(r"mark\.|skip|xfail|parametrize|given|settings|patch|expectedFailure", re.IGNORECASE)
_FOR_HEIRS = re.compile(r"^_|Mixin|MixIn|Base|Abstract|Template|Common|Shared")
_NEVER = re.compile(r"False|0|(\w+\.)?TYPE_CHECKING|__name__ == '__main__'")
_LOOKUPS = frozenset({"locals", "globals", "vars", "eval", "exec", "__subclasses__"})

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Naming(NamedTuple):
    """pytest's `python_files`, `python_classes` and `python_functions`."""

    files: Sequence[str] = ("test_*.py", "*_test.py")
    classes: Sequence[str] = ("Test",)
    functions: Sequence[str] = ("test",)

    def takes_file(self, path: PurePath) -> bool:
        return any(fnmatch(path.as_posix(), f"*/{it}") if "/" in it else fnmatch(path.name, it) for it in self.files)

    def takes_class(self, name: str) -> bool:
        return _matches(name, self.classes)

    def takes_function(self, name: str) -> bool:
        return _matches(name, self.functions)


def find_strays(tree: ast.Module, path: PurePath, naming: Naming) -> list[Stray]:
    search = _Search(tree, naming)
    doubt = None if naming.takes_file(path) else _Doubt("file", 1)
    found = [] if _opts_out(tree.body) else list(search.block(tree.body, (), doubt))
    # A helper may be called `test_connection`. A file of tests checks something, and doesn't collect itself.
    if any(it.kind == "file" for it in found) and (search.runs_itself or not any(map(is_check, ast.walk(tree)))):
        return [it for it in found if it.kind != "file"]
    return found


class _Doubt(NamedTuple):
    """Why pytest won't collect what lies within."""

    kind: str
    line: int
    owner: str | None = None


class _Search:
    def __init__(self, tree: ast.Module, naming: Naming) -> None:
        self._tree, self._naming = tree, naming
        self._classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}

    def block(
        self, body: list[ast.stmt], around: tuple[_Function | ast.ClassDef, ...], doubt: _Doubt | None
    ) -> Iterator[Stray]:
        bound = {name: node for node in body for name in _bound_by(node)}
        for node in body:
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                yield from self._definition(node, bound[node.name], around, doubt)
            elif hasattr(node, "body") or isinstance(node, ast.Match):
                never = not doubt and isinstance(node, ast.If) and _NEVER.fullmatch(ast.unparse(node.test))
                for inner in _blocks(node):
                    is_off = never and inner is getattr(node, "body", None) and not getattr(node, "orelse", None)
                    yield from self.block(inner, around, _Doubt("unreached", node.lineno) if is_off else doubt)

    def _definition(
        self,
        node: _Function | ast.ClassDef,
        last: ast.stmt,
        around: tuple[_Function | ast.ClassDef, ...],
        doubt: _Doubt | None,
    ) -> Iterator[Stray]:
        local = any(not isinstance(it, ast.ClassDef) for it in around)
        if last is not node and not local and not self._is_used(node.name, node.lineno, last.end_lineno):
            doubt = _Doubt("shadowed", last.lineno)
        if isinstance(node, ast.ClassDef):
            if not _opts_out(node.body):
                yield from self.block(node.body, (*around, node), self._class_doubt(node, around, doubt))
            return
        if doubt and self._is_test(node, around) and not self._is_spared(node, around, doubt):
            name = ".".join(it.name for it in (*around, node))
            yield Stray(name, node.lineno, doubt.kind, doubt.line, doubt.owner)
        if not is_compiled(node):
            yield from self.block(node.body, (*around, node), _Doubt("nested", node.lineno))

    def _class_doubt(
        self, node: ast.ClassDef, around: tuple[_Function | ast.ClassDef, ...], doubt: _Doubt | None
    ) -> _Doubt | None:
        named = self._naming.takes_class(node.name)
        if doubt and doubt.kind == "file":
            return doubt._replace(owner=node.name) if named or _is_unittest(node) else None
        if doubt and doubt.kind in ("shadowed", "unreached"):
            return doubt
        if doubt or (around and _is_unittest(around[-1])):
            return (doubt or _Doubt("nested", around[-1].lineno)) if named or _is_unittest(node) else None
        if not named:
            return _Doubt("class", node.lineno, node.name)
        return _Doubt("constructor", line, node.name) if (line := self._constructor(node, set())) else None

    def _constructor(self, node: ast.ClassDef, seen: set[str]) -> int | None:
        own = [it for it in node.body if isinstance(it, ast.FunctionDef) and it.name in ("__init__", "__new__")]
        lines = [it.lineno for it in own] + [it.lineno for it in node.decorator_list if last_name(it) == "dataclass"]
        seen.add(node.name)
        bases = (self._classes[name] for name in map(last_name, node.bases) if name in self._classes.keys() - seen)
        return lines[0] if lines else next(filter(None, (self._constructor(base, seen) for base in bases)), None)

    def _is_test(self, node: _Function, around: tuple[_Function | ast.ClassDef, ...]) -> bool:
        by_unittest = any(map(_is_unittest, around)) and node.name.startswith("test")
        if not (by_unittest or self._naming.takes_function(node.name)) or is_compiled(node):
            return False
        return not any(_NO_TEST.search(last_name(decorator)) for decorator in node.decorator_list)

    def _is_spared(self, node: _Function, around: tuple[_Function | ast.ClassDef, ...], doubt: _Doubt) -> bool:
        if doubt.kind == "shadowed":
            return False
        # pytest's prefix also fits `test`, `tester` and `testing_dir`, which elsewhere are ordinary names.
        if re.match(r"test($|[a-z])", node.name):
            return True
        classes = [it for it in around if isinstance(it, ast.ClassDef) and it.lineno >= doubt.line]
        if doubt.kind == "nested" and not classes:
            # Any other decorator may hand the function to someone.
            if not all(_MARKING.search(ast.unparse(getattr(it, "func", it))) for it in node.decorator_list):
                return True
            return any(name == node.name or name in _LOOKUPS for name, _ in _mentions(around[-1]))
        classes = classes or [it for it in around if isinstance(it, ast.ClassDef)]
        if doubt.kind != "constructor" and any(_FOR_HEIRS.search(it.name) for it in classes):
            return True
        if doubt.kind == "class" and not all(
            _MARKING.search(ast.unparse(it)) for each in classes for it in each.decorator_list
        ):
            return True
        return any(map(self._is_used, [*([it.name for it in classes] or [node.name]), "__subclasses__"]))

    def _is_used(self, name: str, first: int = 0, last: int | None = None) -> bool:
        return any(first <= line <= (last or line) for line in self._lines.get(name, ()))

    @property
    def runs_itself(self) -> bool:
        return self._is_used("__main__") and not self._is_used("unittest")

    @cached_property
    def _lines(self) -> dict[str, list[int]]:
        lines: dict[str, list[int]] = {}
        for name, line in _mentions(self._tree):
            lines.setdefault(name, []).append(line)
        return lines


def _mentions(root: ast.AST) -> Iterator[tuple[str, int]]:
    for node in ast.walk(root):
        if isinstance(node, (ast.Name, ast.Attribute)) and not isinstance(node.ctx, ast.Store):
            yield last_name(node), node.lineno
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value, node.lineno
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            yield from ((name, node.lineno) for name in node.names)


def _bound_by(node: ast.stmt) -> list[str]:
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return [node.name]
    if isinstance(node, ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    # Setting a test to None is a way to switch it off on purpose.
    if isinstance(node, ast.Assign) and not (isinstance(node.value, ast.Constant) and node.value.value is None):
        return [target.id for target in node.targets if isinstance(target, ast.Name)]
    return []


def _blocks(node: ast.stmt) -> Iterator[list[ast.stmt]]:
    for name in ("body", "orelse", "finalbody"):
        yield getattr(node, name, [])
    for part in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        yield part.body


def _opts_out(body: list[ast.stmt]) -> bool:
    """With `__test__`, the author has decided it either way."""
    return any(isinstance(node, ast.Assign) and last_name(node.targets[0]) == "__test__" for node in body)


def _is_unittest(node: ast.AST) -> bool:
    return isinstance(node, ast.ClassDef) and any(last_name(base).endswith("TestCase") for base in node.bases)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name.startswith(it) or fnmatch(name, it) for it in patterns)
