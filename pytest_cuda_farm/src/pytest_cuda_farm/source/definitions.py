"""Reads what a suite's source defines without running it: functions, inherited and imported tests, and doctests."""

from __future__ import annotations

import ast
import hashlib
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

CLUTTER = frozenset(
    {".git", ".hg", ".svn", ".tox", ".nox", ".pixi", ".hypothesis", ".pytest_cache", "__pycache__", "node_modules"}
)
MARKS_OF_CLUTTER = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})
"""A folder that holds one of these is no part of a source."""
DOCTEST = ">>>"
"""Starts the name of a doctest's definition."""
TRIVIAL = "trivial"
"""Stands for every body such as `pass` or `assert True`, which identifies no test."""
UNPARSED, OUTSIDE = " (doesn't parse)", " (outside the suite)"
"""Follow the name of a file whose tests are known only by their names, so that no id can lie in it."""
MAX_OTHER_FILE_BYTES = 2**20
"""Of a file that isn't named `.py`, and may be a test file under another name or hold doctests."""
LINES_IN_SHAPE = 8
MAX_GENERATIONS = 30

Place = tuple[str, str]
"""A file, and a name in it such as `Class::function`."""

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_REPORT = b'{"kind":"journal"'
_TEST = re.compile(rb"def \w*test|class \w*Test")
_LITERAL = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|\b\d[\w.]*""")
_SKIPS = re.compile(r"skip|xfail", re.IGNORECASE)
_EXAMPLE = re.compile(r"^\s*>>> (.*)", re.MULTILINE)
_COMMENTED_OUT = re.compile(r"^[ \t]*#[# \t]*(?:async )?def (test\w*)\(", re.MULTILINE)
_DEFINED = re.compile(r"^[ \t]*(?:async )?def (test\w*)\(", re.MULTILINE)
_SUBMODULE = re.compile(r'^\s*path\s*=\s*"?(.*?)/?"?\s*$', re.MULTILINE)


class Definition(NamedTuple):
    body: str
    """A digest. Empty for a class, an assignment or a whole file, which may make tests without spelling them out."""
    shape: str = ""
    """Digests of some of its lines without their literals, which outlast a small edit."""
    origin: str | None = None
    """For a test that is inherited, imported or made, the name of what it comes from."""
    axes: tuple[str, ...] = ()
    """Digests of its `parametrize` marks."""


@dataclass
class _Module:
    defined: dict[str, Definition] = field(default_factory=dict)
    bases: dict[str, list[str]] = field(default_factory=dict)
    """By class, as they are written."""
    methods: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The tests in each class, and under the empty name those of the module."""
    imported: dict[str, str] = field(default_factory=dict)
    """The dotted name behind each local one."""
    starred: list[str] = field(default_factory=list)


def read_definitions(
    root: Path, checkout: Path | None = None, most_files: int | None = None
) -> dict[str, dict[str, Definition] | None]:
    """`checkout` is the folder above `root`, to which tests may have moved. Empty where there are too many files."""
    modules: dict[str, _Module | None] = {}
    listings = {checkout / ".gitmodules"} if checkout else set()
    paths = list(islice(_walk(root, frozenset(), top=True), most_files))
    if len(paths) == most_files:
        return {}
    for path in paths:
        file = path.relative_to(root).as_posix()
        if path.name == ".gitmodules":
            listings.add(path)
        elif file.isprintable():
            try:
                modules.update(_read(path, file))
            except OSError:
                modules[file] = None
    _Family({file: module for file, module in modules.items() if module}).add_heirs()
    found = {file: module.defined if module else None for file, module in modules.items()}
    named = {file + UNPARSED: root / file for file, module in modules.items() if not module}
    named |= {file + OUTSIDE: path for file, path in _outside(root, checkout or root, most_files)}
    found |= {file: tests for file, path in named.items() if (tests := _named_in(path))}
    found |= {f"{Path(os.path.relpath(folder, root)).as_posix()}/": None for folder in _empty_submodules(listings)}
    return dict(sorted(found.items()))


def _walk(folder: Path, above: frozenset[Path], *, top: bool = False) -> Iterator[Path]:
    """The files that a job's copy of the folder would have: links are followed, unless they lead in a circle."""
    real = folder.resolve()
    names = sorted(os.listdir(folder)) if real not in above and os.access(folder, os.R_OK) else []
    if not top and MARKS_OF_CLUTTER.intersection(names):
        return
    for path in (folder / name for name in names if name not in CLUTTER):
        if os.path.isdir(path):
            yield from _walk(path, above | {real, *real.parents})
        elif os.path.isfile(path):
            yield path


def _outside(root: Path, checkout: Path, most_files: int | None) -> Iterator[tuple[str, Path]]:
    for path in islice(_walk(checkout, frozenset({root.resolve()}), top=True), most_files):
        file = Path(os.path.relpath(path, root)).as_posix()
        if file.endswith(".py") and file.isprintable() and not path.is_symlink():
            yield file, path


def _named_in(path: Path) -> dict[str, Definition]:
    """Without parsing, which would take seconds for the other packages of a large repository."""
    module = _Module()
    with suppress(OSError):
        _add_switched_off(module, _DEFINED.findall(path.read_text(encoding="utf-8", errors="replace")))
    return module.defined


def _empty_submodules(listings: Iterable[Path]) -> Iterator[Path]:
    for listing in filter(Path.is_file, listings):
        for path in _SUBMODULE.findall(listing.read_text(errors="replace")):
            if not any((listing.parent / path).glob("*")):
                yield listing.parent / path


def _read(path: Path, file: str) -> Iterator[tuple[str, _Module | None]]:
    if file.endswith(".py"):
        code = path.read_bytes()
        if "test" in file.lower() or _TEST.search(code) or b">>> " in code:
            yield file, _parse(code)
    elif path.stat().st_size <= MAX_OTHER_FILE_BYTES:
        code = path.read_bytes()
        if code.startswith(_REPORT):
            return  # it quotes tests, in tracebacks
        if _TEST.search(code) and (module := _parse(code)):
            yield file, module
        elif b">>> " in code and (doctest := _doctest(code.decode(errors="replace"))):
            yield file, _Module({DOCTEST: doctest})


def _parse(code: bytes) -> _Module | None:
    text = code.decode(errors="replace")
    module = _Module({"": Definition("", _digest(text))})
    _add_switched_off(module, _COMMENTED_OUT.findall(text))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(code)
        _add_doctest(module, tree, "")
        _scan(module, tree, "")
    except (SyntaxError, ValueError, RecursionError):
        return None
    return module


def _scan(module: _Module, node: ast.AST, owner: str, *, in_function: bool = False) -> None:
    prefix = owner and f"{owner}::"
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            # Inside a function, only a test that was indented into its neighbour by accident.
            if child.name.startswith("test") or not in_function:
                module.defined[prefix + child.name] = _function(child)
                _add_doctest(module, child, prefix + child.name)
            if child.name.startswith("test"):
                module.methods[owner].append(child.name)
            _scan(module, child, prefix + child.name, in_function=True)
        elif isinstance(child, ast.ClassDef):
            written = (base.value if isinstance(base, ast.Subscript) else base for base in child.bases)
            bases = module.bases[prefix + child.name] = list(map(ast.unparse, written))
            module.defined[prefix + child.name] = Definition("", _digest(" ".join(bases)))
            _add_doctest(module, child, prefix + child.name)
            _scan(module, child, prefix + child.name, in_function=in_function)
        elif isinstance(child, ast.Import | ast.ImportFrom) and not owner:
            _add_imports(module, child)
        elif isinstance(child, ast.Assign) and not owner:
            _add_made(module, child)
        elif isinstance(child, ast.Expr) and isinstance(text := getattr(child.value, "value", None), str):
            _add_switched_off(module, _DEFINED.findall(text))
        elif not isinstance(child, ast.expr):
            _scan(module, child, owner, in_function=in_function)


def _add_switched_off(module: _Module, names: list[str]) -> None:
    """A test in a comment, a bare string or an unread file is known by name alone, and by one that no id has."""
    module.defined.update((f"#{name}", Definition(_digest(f"#{name}"))) for name in names)


def _add_made(module: _Module, statement: ast.Assign) -> None:
    for name in (target.id for target in statement.targets if isinstance(target, ast.Name)):
        if "test" in name.lower():
            module.defined.setdefault(name, Definition("", _digest(ast.unparse(statement.value))))


def _add_imports(module: _Module, statement: ast.Import | ast.ImportFrom) -> None:
    package = statement.module if isinstance(statement, ast.ImportFrom) else None
    for alias in statement.names:
        if alias.name == "*":
            module.starred.append(package or "")
        else:
            module.imported[alias.asname or alias.name] = f"{package}.{alias.name}" if package else alias.name


def _add_doctest(module: _Module, node: ast.Module | ast.ClassDef | _Function, names: str) -> None:
    if doctest := _doctest(ast.get_docstring(node, clean=False) or ""):
        module.defined[DOCTEST + names.replace("::", ".")] = doctest


def _doctest(text: str) -> Definition | None:
    examples = [line.partition("#")[0].strip() for line in _EXAMPLE.findall(text)]
    return Definition(_digest("\n".join([DOCTEST, *examples])), _shape(examples)) if examples else None


def _function(function: _Function) -> Definition:
    """Its body is without name, decorators, comments and docstring: a rename that adds a skip mark is the same test."""
    statements = function.body[1:] if ast.get_docstring(function) is not None else function.body
    axes = tuple(_digest(mark) for mark in map(ast.unparse, function.decorator_list) if "parametrize" in mark)
    if all(map(_is_trivial, statements)):
        return Definition(TRIVIAL, axes=axes)
    text = "\n".join(map(ast.unparse, statements))
    return Definition(_digest(text), _shape(text.splitlines()), axes=axes)


def _shape(lines: Iterable[str]) -> str:
    plain = (_LITERAL.sub("0", line).strip() for line in lines if not _SKIPS.search(line))
    return " ".join(sorted({_digest(line)[:6] for line in plain})[:LINES_IN_SHAPE])


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()


def _is_trivial(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Return(value=None) | ast.Expr(value=ast.Constant()) | ast.Assert(test=ast.Constant()):
            return True
    return False


class _Family:
    """Follows base classes and imports from file to file, as far as the source holds them."""

    def __init__(self, modules: dict[str, _Module]) -> None:
        self._modules = modules
        self._files: dict[str, list[str]] = defaultdict(list)
        for file in sorted(modules):
            steps = PurePosixPath(file.removesuffix("/__init__.py").removesuffix(".py")).parts
            for start in range(len(steps)):
                self._files[".".join(steps[start:])].append(file)
        self._tests: dict[Place, dict[str, Place]] = {}

    def add_heirs(self) -> None:
        heirs = [(module, *heir) for file, module in self._modules.items() for heir in self._heirs_in(file)]
        for module, names, (file, origin) in heirs:
            module.defined.setdefault(names, self._modules[file].defined[origin]._replace(origin=origin))

    def _heirs_in(self, file: str) -> Iterator[tuple[str, Place]]:
        module = self._modules[file]
        starred = (self._modules[it] for name in module.starred if (it := self._file_of(name, file)))
        foreign = [*module.imported, *(name for other in starred for name in (*other.methods[""], *other.bases))]
        for name in (*module.bases, *(name for name in foreign if "test" in name.lower())):
            if place := self._resolved(name, file):
                yield name, place
                yield from ((f"{name}::{test}", origin) for test, origin in self._tests_of(place).items())

    def _tests_of(self, place: Place, generation: int = 0) -> dict[str, Place]:
        if place not in self._tests:
            file, name = place
            module = self._modules[file]
            tests = self._tests[place] = {test: (file, f"{name}::{test}") for test in module.methods.get(name, ())}
            for base in module.bases.get(name, ()) if generation < MAX_GENERATIONS else ():
                if found := self._resolved(base, file, own=base != name):
                    tests |= self._tests_of(found, generation + 1) | tests
        return self._tests[place]

    def _resolved(self, written: str, file: str, generation: int = 0, *, own: bool = True) -> Place | None:
        module = self._modules[file]
        if own and (name := written.replace(".", "::")) in module.defined:
            return file, name
        first, dot, rest = written.partition(".")
        imported = [module.imported[first] + dot + rest] if first in module.imported else [written]
        for dotted in (*imported, *(f"{it}.{written}" for it in module.starred if not generation)):
            package, _, name = dotted.rpartition(".")
            other = self._file_of(package, file) if generation < MAX_GENERATIONS else None
            if other and (found := self._resolved(name, other, generation + 1)):
                return found
        return None

    def _file_of(self, package: str, importer: str) -> str | None:
        """Of like-named modules, the nearest."""
        others = (file for file in self._files.get(package, ()) if file != importer)
        return max(others, key=lambda file: len(os.path.commonpath([file, importer])), default=None)
