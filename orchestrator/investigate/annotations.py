"""Finds the line of a checkout on which a finding belongs: the changed one that explains it, or else its test."""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from packaging.utils import canonicalize_name

from orchestrator.audit.facts import PACKAGES
from orchestrator.audit.rules import rule_of
from orchestrator.environments.sources.git import git
from orchestrator.model.findings import Finding
from pytest_cuda_farm.nodeids import file_of, parts_of

MAX_TESTS = 20
MAX_STEPS = 4
"""From a skip, through the names that it uses, to a changed helper."""
MAX_UNTRACKED = 200
MIN_REASON_LENGTH = 8

_SETTINGS = (".toml", ".cfg", ".ini", ".txt", ".in", "setup.py")
_HUNK = re.compile(r"^@@ -\S+ \+(\d+)(?:,(\d+))? @@.*$", re.MULTILINE)
_MARK = re.compile(r"skip|xfail", re.IGNORECASE)
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Place(NamedTuple):
    file: str
    """From the repository's root."""
    line: int


class Edit(NamedTuple):
    """A line that was added, or one that was removed with the number of the line that now stands there."""

    place: Place
    text: str
    removed: bool


class Code(NamedTuple):
    file: str
    node: ast.stmt | ast.expr


class Change:
    """A checkout's working tree against a commit. Without one, no line counts as changed."""

    def __init__(self, root: Path, commit: str | None) -> None:
        self.root, self._commit = root, commit
        self._trees: dict[str, ast.Module] = {}

    def folder_of(self, file: str, likely: Sequence[Path]) -> str | None:
        """The folder at which a test's path starts: the first of `likely` that holds it, or else any."""
        inside = [it.relative_to(self.root).as_posix() for it in likely if it.is_relative_to(self.root)]
        others = sorted((it for it in self._files if it.endswith(f"/{file}")), key=lambda it: it not in self._edited)
        folders = [*inside, ".", *(it.removesuffix(f"/{file}") for it in others)]
        return next((it for it in folders if _joined(it, file) in self._files), None)

    def place_of(self, finding: Finding, likely: Sequence[Path]) -> Place | None:
        """None where the checkout doesn't hold the finding's tests."""
        evidence, tests = finding.evidence, [*rule_of(finding).homes(finding), *finding.tests][:MAX_TESTS]
        file, _, line = (evidence.location or "").rpartition(":")
        folders = (self.folder_of(it, likely) for it in filter(None, [*map(file_of, tests), file]))
        if (folder := next(filter(None, folders), None)) is None:
            return None
        told = [(it.file, it.line) for it in evidence.handled] + [(file, int(line) if line.isdecimal() else None)]
        places = [Place(_joined(folder, file), line) for file, line in told if file and line]
        places = [it for it in places if it.file in self._files]
        functions = [it for test in tests if (it := self._test(folder, test))]
        deciding = [code for place in places for code in self._leading_to(place)]
        packages = [it.fact.removeprefix(PACKAGES) for it in evidence.differences if it.fact.startswith(PACKAGES)]
        said = _names(" ".join([finding.reason, *(it.message for it in evidence.handled)]))
        edits = chain(
            self._dependencies(said.intersection(packages), folder),
            (it for it in self._edits if it.place in places and _MARK.search(it.text) and not it.removed),
            self._reached(deciding),
            self._saying(finding.reason),
            self._dependencies(set(packages), folder),
            self._reached(functions),
            self._naming(tests, folder),
        )
        if edit := next(edits, None):
            return edit.place
        within = (it for it in reversed(places) for code in functions if _holds(code, it))
        whole = (Place(path, 1) for test in tests if (path := _joined(folder, file_of(test))) in self._files)
        starts = (Place(code.file, code.node.lineno) for code in functions)
        return next(chain(within, starts, reversed(places), whole), None)

    def _dependencies(self, packages: set[str], folder: str) -> list[Edit]:
        """A package that was dropped from one list may have gone from another too, so a list for tests comes first."""
        edits = [it for it in self._edits if it.place.file.endswith(_SETTINGS) and packages & _names(it.text)]
        return sorted(edits, key=lambda it: (not PurePosixPath(it.place.file).is_relative_to(folder), self._apart(it)))

    def _apart(self, edit: Edit) -> bool:
        above = reversed(self._text(edit.place.file).split("\n")[: edit.place.line])
        heading = next((line for line in above if re.match(r"[\w.\"'-]+ *=|\[", line)), "")
        return "test" not in f"{edit.place.file} {heading.partition('=')[0]}"

    def _saying(self, reason: str) -> Iterator[Edit]:
        if len(reason) >= MIN_REASON_LENGTH:
            yield from (it for it in self._edits if reason in it.text and it.place.file.endswith(".py"))

    def _naming(self, tests: Sequence[str], folder: str) -> Iterator[Edit]:
        """Where a test was defined, or a setting or conftest that now names it or its file."""
        files = {_joined(folder, file_of(test)) for test in tests}
        functions = {name for test in tests if (name := parts_of(test).function)}
        names = functions | {PurePosixPath(file).stem for file in files}
        for edit in self._edits:
            words = set(re.findall(r"\w+", edit.text))
            was_defined = edit.removed and edit.place.file in files and "def" in words and words & functions
            is_named = not edit.removed and edit.place.file.endswith((*_SETTINGS, "conftest.py")) and words & names
            if was_defined or is_named:
                yield edit

    def _reached(self, start: Sequence[Code]) -> Iterator[Edit]:
        """The edits in that code, then those in what it names, step by step."""
        near = {code.file for code in start}
        near |= {str(folder / "conftest.py") for file in near for folder in PurePosixPath(file).parents}
        seen: set[str] = set()
        for _ in range(MAX_STEPS if self._edits else 0):
            edits = [it for code in start for it in self._edits if _holds(code, it.place) and _is_code(it.text)]
            yield from sorted(edits, key=lambda it: (it.removed, not _MARK.search(it.text)))
            names = {name for code in start for name in _used(code.node)} - seen
            seen |= names
            near |= {file for code in start for file in self._imported_by(code.file, names)}
            files = [*sorted(near), *sorted(self._edited - near)]
            start = [Code(file, node) for file in files for node in self._tree(file).body if names & _bound(node)]

    def _imported_by(self, file: str, names: set[str]) -> Iterator[str]:
        for node in self._tree(file).body:
            if isinstance(node, ast.ImportFrom) and node.module and names & {it.name for it in node.names}:
                path = f"/{node.module.replace('.', '/')}"
                yield from (it for it in self._files if f"/{it}".endswith((f"{path}.py", f"{path}/__init__.py")))

    def _leading_to(self, place: Place) -> list[Code]:
        """What decides that a line is reached. pytest reports a mark at its test's first line."""
        body, owners = self._tree(place.file).body, list[_Definition]()
        marks: list[ast.stmt | ast.expr] = [node for node in body if "pytestmark" in _bound(node)]
        while (node := next((it for it in body if _holds(Code(place.file, it), place)), None)) and isinstance(
            node, _Definition
        ):
            owners.append(node)
            body = node.body
        if node:
            return [Code(place.file, it) for it in (body if owners else [node]) if it.lineno <= place.line]
        marks += [decorator for owner in owners for decorator in owner.decorator_list]
        return [Code(place.file, it) for it in reversed(marks)] if owners else []

    def _test(self, folder: str, test: str) -> Code | None:
        file, found = _joined(folder, file_of(test)), None
        body = self._tree(file).body
        for name in parts_of(test).names.split("::"):
            found = next((it for it in reversed(body) if isinstance(it, _Definition) and it.name == name), None)
            body = found.body if found else []
        return Code(file, found) if found else None

    def _tree(self, file: str) -> ast.Module:
        if file not in self._trees:
            self._trees[file] = ast.Module([], [])
            with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
                self._trees[file] = ast.parse(self._text(file) if file.endswith(".py") else "")
        return self._trees[file]

    def _text(self, file: str) -> str:
        with suppress(OSError):
            if file in self._files:
                return (self.root / file).read_text(encoding="utf-8-sig", errors="replace")
        return ""

    @cached_property
    def _untracked(self) -> list[str]:
        return git(self.root, "ls-files", "-z", "--others", "--exclude-standard").split("\0")

    @cached_property
    def _files(self) -> set[str]:
        """With those that the change deletes."""
        earlier = [f"--with-tree={self._commit}"] if self._commit else []
        return {*git(self.root, "ls-files", "-z", *earlier).split("\0"), *self._untracked} - {""}

    @cached_property
    def _edited(self) -> set[str]:
        return {edit.place.file for edit in self._edits}

    @cached_property
    def _edits(self) -> list[Edit]:
        if not self._commit:
            return []
        kinds = (".py", *_SETTINGS)
        options = [
            "--unified=0",
            "--inter-hunk-context=0",
            "--no-prefix",
            "--no-color",
            "--no-ext-diff",
            "--no-textconv",
        ]
        paths = [f"*{kind}" for kind in kinds]
        diff = git(self.root, "-c", "core.quotePath=false", "diff", *options, self._commit, "--", *paths)
        new = [file for file in self._untracked if file.endswith(kinds)][:MAX_UNTRACKED]
        lines = ((file, number, text) for file in new for number, text in enumerate(self._text(file).split("\n"), 1))
        return [*self._in_diff(diff), *(Edit(Place(file, number), text, False) for file, number, text in lines)]

    def _in_diff(self, diff: str) -> Iterator[Edit]:
        for section in diff.split("\ndiff --git "):
            head, *hunks = _HUNK.split(section)
            names = [it for it in re.findall(r"(?m)^(?:---|\+\+\+) (.+?)\t?$", head) if it != "/dev/null"]
            last = max(1, len(self._text(names[-1]).splitlines())) if names else 1
            for start, count, body in zip(hunks[::3], hunks[1::3], hunks[2::3], strict=True):
                # Where nothing is added, git gives the line before the gap.
                first, lines = int(start) + (count == "0"), body.split("\n")
                added = (line[1:] for line in lines if line.startswith("+"))
                yield from (Edit(Place(names[-1], number), text, False) for number, text in enumerate(added, first))
                yield from (
                    Edit(Place(names[-1], min(first, last)), it[1:], True) for it in lines if it.startswith("-")
                )


def _joined(folder: str, file: str) -> str:
    return Path(os.path.normpath(os.path.join(folder, file))).as_posix()


def _names(text: str) -> set[str]:
    return {canonicalize_name(word) for word in re.findall(r"\w(?:[\w.-]*\w)?", text)}


def _is_code(text: str) -> bool:
    return bool(text.partition("#")[0].strip())


def _holds(code: Code, place: Place) -> bool:
    node = code.node
    first = min(it.lineno for it in (node, *getattr(node, "decorator_list", ())))
    return code.file == place.file and first <= place.line <= (node.end_lineno or first)


def _used(node: ast.AST) -> Iterable[str]:
    """With the parameters, which name fixtures."""
    for inner in ast.walk(node):
        match inner:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name):
                yield name


def _bound(node: ast.stmt) -> set[str]:
    """Also within `try` and `if`, where flags such as HAS_NUMPY are set."""
    if isinstance(node, _Definition):
        return {node.name}
    inner = list(ast.walk(node))
    stored = {it.id for it in inner if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}
    return stored | {it.name for it in inner if isinstance(it, _Definition)}
