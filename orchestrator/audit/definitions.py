"""Reads a suite's functions from its source without running it, and tells a deleted test from a lost one."""

import ast
import hashlib
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.model.baselines import Definitions
from pytest_cuda_farm.nodeids import parts_of

TRIVIAL = "trivial"
"""Stands for every body such as `pass` or `assert True`, which identifies no test."""

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def read_definitions(root: Path) -> Definitions:
    found: Definitions = {}
    for folder, _, names in os.walk(root):
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            file = path.relative_to(root).as_posix()
            if path.is_file() and file.isprintable():
                code = path.read_bytes()
                if "test" in file.lower() or b"def test" in code:
                    found[file] = functions_in(code)
    return dict(sorted(found.items()))


def functions_in(code: bytes) -> dict[str, str] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return {names: _digest(function) for names, function in _functions(ast.parse(code), "")}
    except (SyntaxError, ValueError, RecursionError):
        return None


def body_of(test: str, definitions: Definitions | None) -> str | None:
    """Empty where the file is there but doesn't spell the test out, as with an inherited method."""
    if not definitions:
        return None
    parts = parts_of(test)
    functions = definitions.get(parts.file)
    return None if functions is None else functions.get(parts.names, "")


def deleted_tests(absent: dict[str, str | None], definitions: Definitions, collected: Iterable[str]) -> set[str]:
    """Of the absent tests, given with their last bodies, those that the source no longer holds anywhere."""
    in_use = {parts_of(test)[:2] for test in collected}
    idle: dict[str, list[str]] = defaultdict(list)
    for file, functions in definitions.items():
        for names, body in (functions or {}).items():
            if (file, names) not in in_use:
                idle[body].append(names)

    def is_deleted(test: str, body: str) -> bool:
        parts = parts_of(test)
        functions = definitions.get(parts.file, {})
        if functions is None or parts.names in functions:
            return False
        if not body:
            return parts.file not in definitions
        # The same code under a name or in a file that pytest doesn't collect was lost, not deleted.
        return not any(body != TRIVIAL or names.endswith(parts.function) for names in idle[body])

    return {test for test, body in absent.items() if body is not None and is_deleted(test, body)}


def _functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, _Function]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield prefix + child.name, child
            # A test that was indented into its neighbour by accident.
            nested = _functions(child, f"{prefix}{child.name}::")
            yield from ((names, inner) for names, inner in nested if inner.name.startswith("test"))
        elif isinstance(child, ast.ClassDef):
            yield from _functions(child, f"{prefix}{child.name}::")
        elif not isinstance(child, ast.expr):
            yield from _functions(child, prefix)


def _digest(function: _Function) -> str:
    """Without name, decorators, comments and docstring: a rename that adds a skip mark is still the same test."""
    statements = function.body[1:] if ast.get_docstring(function) is not None else function.body
    if all(map(_is_trivial, statements)):
        return TRIVIAL
    return hashlib.blake2b("\n".join(map(ast.unparse, statements)).encode(errors="replace"), digest_size=6).hexdigest()


def _is_trivial(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Return(value=None) | ast.Expr(value=ast.Constant()) | ast.Assert(test=ast.Constant()):
            return True
    return False
