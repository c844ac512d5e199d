"""Finds and parses the files to lint, with what the rules ask of each: parents, full names and suppressions."""

import ast
import contextlib
import io
import os
import platform
import re
import tokenize
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path

from orchestrator.model.errors import BadInput

Function = ast.FunctionDef | ast.AsyncFunctionDef
Located = ast.stmt | ast.expr | ast.ExceptHandler

_SUPPRESSION = re.compile(r"#\s*farm:\s*ignore(?:\[(?P<rules>[^\]]*)\]|(?![\w[-]))")
MAX_SOURCE_BYTES = 8 * 2**20
NOT_THE_PROJECTS = {"__pycache__", "node_modules", "site-packages"}
ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


class Module:
    def __init__(self, path: Path, source: str, tree: ast.Module) -> None:
        self.path, self._source, self.tree = path, source, tree
        self.nodes = list(ast.walk(tree))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def function_around(self, node: ast.AST) -> Function | None:
        return next((parent for parent in self.ancestors(node) if isinstance(parent, Function)), None)

    def full_name(self, node: ast.AST | None) -> str:
        """`pytest.skip` for `skip` or `pt.skip`, as imported; empty for what isn't a dotted name."""
        return _full_name(node, self._aliases)

    def suppresses(self, rule: str, node: Located) -> bool:
        """A comment counts on any line of a call, or of the head of an `except` or `with`, or on that of a `def`."""
        head = node.type if isinstance(node, ast.ExceptHandler) else None if isinstance(node, Function) else node
        last = head.end_lineno if head else None
        for line in range(node.lineno, (last or node.lineno) + 1):
            comment = self._suppressions.get(line)
            if comment and (comment["rules"] is None or rule in re.split(r"[\s,]+", comment["rules"])):
                return True
        return False

    def says(self, node: Located, word: str) -> bool:
        """Whether its first line holds the word, as another linter's `noqa` would."""
        return word in self._source.split("\n")[node.lineno - 1]

    @cached_property
    def functions(self) -> dict[str, Function]:
        return {node.name: node for node in self.nodes if isinstance(node, Function)}

    @cached_property
    def _aliases(self) -> dict[str, str]:
        aliases: dict[str, str] = {}
        for node in self.nodes:
            match node:
                case ast.Import(names=names):
                    aliases |= {name.asname: name.name for name in names if name.asname}
                case ast.ImportFrom(module="pytest", names=[ast.alias(name="*")]):
                    aliases |= {name: f"pytest.{name}" for name in ("skip", "importorskip", "mark", "fail", "raises")}
                case ast.ImportFrom(module=source, names=names):
                    aliases |= {name.asname or name.name: f"{source}.{name.name}" for name in names}
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    if (target := _full_name(value, aliases)).startswith(("pytest.", "unittest.")):
                        aliases[name] = target
        return aliases

    @cached_property
    def _suppressions(self) -> dict[int, re.Match[str]]:
        found = {}
        if "farm:" in self._source:
            with contextlib.suppress(tokenize.TokenError):
                for token in tokenize.generate_tokens(io.StringIO(self._source).readline):
                    if token.type == tokenize.COMMENT and (comment := _SUPPRESSION.search(token.string)):
                        found[token.start[0]] = comment
        return found


def executed(statements: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes under these statements, without the functions and classes that they only define."""
    pending = list(statements)
    while pending:
        node = pending.pop()
        if not isinstance(node, Function | ast.ClassDef | ast.Lambda):
            yield node
            pending += ast.iter_child_nodes(node)


def last_name(node: ast.AST) -> str:
    """`b` for `b` and for `a.b`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _full_name(node: ast.AST | None, aliases: dict[str, str]) -> str:
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return ".".join([aliases.get(node.id, node.id), *reversed(attributes)]) if isinstance(node, ast.Name) else ""


def python_files(paths: Iterable[Path]) -> tuple[list[Path], list[str]]:
    """Each file once, and a sentence for each folder that can't be listed."""
    files: dict[str, Path] = {}
    problems: list[str] = []
    for path in paths:
        if not os.path.exists(path):
            raise BadInput(f"{path}: no such file or folder")
        found = list(_walk(path, problems)) if path.is_dir() else [path]
        if not found and not problems:
            raise BadInput(f"{path}: holds no .py file; name a folder of tests")
        files = {os.path.realpath(file): file for file in found} | files
    return sorted(files.values()), problems


def read_module(path: Path) -> Module:
    try:
        if not path.is_file():
            raise BadInput(f"{path}: not a regular file")
        if path.stat().st_size > MAX_SOURCE_BYTES:
            raise BadInput(f"{path}: larger than the limit of {MAX_SOURCE_BYTES // 2**20} MiB for a source file")
        source = decode_source(path.read_bytes())
        with warnings.catch_warnings(action="ignore"):
            return Module(path, source, ast.parse(source))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise BadInput(f"{path}: not in the encoding that it declares; save it as UTF-8") from error
    except SyntaxError as error:
        place = f"{path}:{error.lineno}" if error.lineno else path
        raise BadInput(f"{place}: Python {platform.python_version()} can't parse this: {error.msg}") from error
    except (ValueError, LookupError, RecursionError, MemoryError) as error:
        raise BadInput(f"{path}: can't be parsed: {error}") from error


def _walk(top: Path, problems: list[str]) -> Iterator[Path]:
    for folder, folders, names in os.walk(
        top, onerror=lambda error: problems.append(f"{error.filename}: {error.strerror}")
    ):
        folders[:] = [name for name in folders if _is_the_projects(Path(folder, name))]
        yield from (Path(folder, name) for name in names if name.endswith(".py") and not name.startswith("."))


def _is_the_projects(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in NOT_THE_PROJECTS:
        return False
    return not any(os.path.exists(folder / marker) for marker in ENVIRONMENT_MARKERS)
