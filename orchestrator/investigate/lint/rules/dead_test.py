"""A test that pytest never collects, as the audit decides it."""

import ast
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.audit.dead_tests import CAUSES, dead_tests
from orchestrator.investigate.lint.files import Function, Located, Module, python_files, read_module
from orchestrator.investigate.lint.project import Project
from orchestrator.model.errors import BadInput
from pytest_cuda_farm.outline import Outline
from pytest_cuda_farm.work.marking import mark
from pytest_cuda_farm.work.strays import find_strays

_TEST_FOLDERS = ("test", "tests", "testing")


def dead_test(module: Module, project: Project) -> Iterator[tuple[Located, str]]:
    path = Path(os.path.abspath(module.path))
    top = next((folder for folder in path.parents if folder.name in _TEST_FOLDERS), None)
    is_test_code = top or "test" in path.name or project.naming.takes_file(path)
    if not is_test_code or not (strays := find_strays(module.tree, path, project.naming)):
        return
    own = _outline(module, path)
    own.strays = strays
    heirs = _importers(path, top or path.parent) if any(it.owner or it.kind == "file" for it in strays) else ()
    by_line = {node.lineno: node for node in module.nodes if isinstance(node, Function)}
    for dead in dead_tests([own, *heirs]):
        stray, (reason, remedy) = dead.stray, CAUSES[dead.stray.kind]
        cause = "" if stray.kind == "file" else f" (line {stray.cause})"
        yield by_line[stray.line], f"{stray.name} is never collected: {reason}{cause}; {remedy}"


def _importers(path: Path, top: Path) -> Iterator[Outline]:
    """They are read even if they weren't named, since a hook names only the files that changed."""
    name = os.fsencode(path.parent.name if path.stem == "__init__" else path.stem)
    for other in python_files([top])[0] if path.suffix == ".py" else ():
        with suppress(OSError, BadInput):
            if other != path and other.is_file() and name in other.read_bytes():
                yield _outline(read_module(other), other)


def _outline(module: Module, path: Path) -> Outline:
    """Marking changes the tree, which the other rules still read."""
    return mark(ast.parse(ast.unparse(module.tree)), path.as_posix())[0]
