"""A job's test code, as its outlines show it: what a test calls, and which branch went round a check."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from orchestrator.model.baselines import Definitions, Kept
from orchestrator.model.results import Result
from pytest_cuda_farm.outline import Branch, Check, Function, Outline, Work

_IMPLICIT_METHODS = frozenset({"__init__", "__call__", "__enter__", "__exit__", "__aenter__", "__aexit__"})


def digest(*parts: object) -> str:
    return f"{zlib.crc32(repr(parts).encode(errors='replace')):08x}"


@dataclass(frozen=True, eq=False)
class Routine:
    """A function, with its file."""

    file: str
    function: Function

    @cached_property
    def name(self) -> str:
        return self.function.name.rpartition(".")[2]

    @cached_property
    def owner(self) -> str:
        """Its class or enclosing function."""
        return self.function.name.rpartition(".")[0]

    @cached_property
    def as_test(self) -> dict[str, Check]:
        return self._by_token("")

    @cached_property
    def as_helper(self) -> dict[str, Check]:
        return self._by_token(self.name)

    def _by_token(self, name: str) -> dict[str, Check]:
        """Unlike an id, a token outlives a move to another file or class, and a test's renaming.

        It doesn't outlive a change in the number of its twins, since nothing then tells which is which.
        """
        order: Counter[str] = Counter()
        tokens = {}
        for check in self.function.checks:
            order[check.text] += 1
            tokens[digest(name, check.text, order[check.text], check.twins)] = check
        return tokens


class Step(NamedTuple):
    routine: Routine
    line: int


class Detour(NamedTuple):
    routine: Routine
    branch: Branch

    @property
    def token(self) -> str:
        return digest(self.branch.text)

    @property
    def by_chance(self) -> bool:
        """A loop over random numbers doesn't make the conditions within it random."""
        around = (it for it in self.routine.function.branches if _spans(it, self.branch.line) and not _is_loop(it))
        return self.branch.by_chance or any(it.by_chance for it in around)


class Site(NamedTuple):
    """A check, with the calls that lead to it. The last step is the check itself."""

    check: Check
    steps: tuple[Step, ...]

    @property
    def routine(self) -> Routine:
        return self.steps[-1].routine

    @property
    def once(self) -> bool:
        return any(step.routine.function.once for step in self.steps[1:] or self.steps)


class Code:
    """Of one job. Everything is worked out when it is first asked for."""

    def __init__(self, outlines: Mapping[str, Outline], definitions: Definitions | None, results: Iterable[Result]):
        self._outlines, self._definitions = outlines, definitions or {}
        self._works = [result.work for result in results if result.work]
        self._named: dict[str, list[Routine]] = defaultdict(list)
        self._by_path: dict[str, list[Routine]] = defaultdict(list)
        self.entries: dict[str, Routine] = {}
        for outline in outlines.values():
            for function in outline.functions:
                routine = Routine(outline.file, function)
                self._by_path[f"{outline.file}::{function.name}"].append(routine)
                self._named[routine.name].append(routine)
                if routine.name in _IMPLICIT_METHODS:
                    self._named[routine.owner.rpartition(".")[2]].append(routine)
                if function.entry:
                    self.entries[function.entry] = routine
        self.first_baselines: dict[tuple[str, int], Kept] = {}
        """By the baseline's name and the identity of a work, which results share and which is slow to hash."""
        self._passages: dict[int, Passage] = {}
        self._callees: dict[Routine, list[tuple[Routine, int]]] = {}
        self._known_names: dict[str, set[str]] = {}
        self._shapes: dict[Routine, str] = {}

    @cached_property
    def shared(self) -> set[str]:
        return {check for work in self._works for check in work.shared}

    @cached_property
    def hit(self) -> set[str]:
        """The marks of all tests."""
        return self.shared.union(*(work.marks for work in self._works))

    @cached_property
    def kernels(self) -> set[str]:
        return {kernel for work in self._works for kernel in work.kernels}

    def passage(self, result: Result) -> "Passage | None":
        """None where its checks weren't recorded."""
        if not (work := result.work):
            return None
        if id(work) not in self._passages:
            if not (namesakes := self._by_path.get(work.function or "")):
                return None
            entered = [routine for routine in namesakes if routine.function.entry in work.marks]
            self._passages[id(work)] = Passage(self, work, (entered or namesakes)[-1])
        return self._passages[id(work)]

    def shape(self, routine: Routine) -> str:
        """Changes when the function is edited. Without the source, not every edit shows, and a comment's line does."""
        if routine not in self._shapes:
            function = routine.function
            found = (self._definitions.get(routine.file) or {}).get(function.name.replace(".", "::"))
            body = found and found.body
            texts = [it.text for it in function.checks], [it.text for it in function.branches]
            self._shapes[routine] = digest(body or (function.end - function.line, texts), sorted(function.uses))
        return self._shapes[routine]

    def reach(self, roots: Iterable[Routine]) -> dict[Routine, tuple[Step, ...]]:
        """The roots and all that they may call, each with the shortest way there from the first root that has one."""
        found: dict[Routine, tuple[Step, ...]] = {}
        for root in roots:
            waiting = [] if root in found else [root]
            found.setdefault(root, ())
            for caller in waiting:
                for callee, line in self._called_by(caller):
                    if callee not in found:
                        found[callee] = (*found[caller], Step(caller, line))
                        waiting.append(callee)
        return found

    def preparing(self, test: Routine) -> list[Routine]:
        """The fixtures and methods that run before a test without its calling them."""
        names = [*self._automatic, *(("setUp", "setup_method") if test.owner else ())]
        return [routine for name in names for routine in self._meant(name, test)]

    @cached_property
    def _automatic(self) -> list[str]:
        return [name for name, its in self._named.items() if any("autouse=True" in it.function.uses for it in its)]

    def _called_by(self, caller: Routine) -> list[tuple[Routine, int]]:
        if caller not in self._callees:
            uses = caller.function.uses.items()
            self._callees[caller] = [(callee, line) for name, line in uses for callee in self._meant(name, caller)]
        return self._callees[caller]

    def _meant(self, name: str, caller: Routine) -> list[Routine]:
        """Names aren't resolved as Python would, so this takes the nearest of the functions that have the name."""
        nearness = {routine: self._nearness(routine, caller) for routine in self._named.get(name, ())}
        nearest = max(nearness.values(), default=0)
        return [routine for routine, near in nearness.items() if near and near == nearest]

    def _nearness(self, routine: Routine, caller: Routine) -> int:
        same_file = routine.file == caller.file
        if routine is caller:
            return 0
        if same_file and routine.owner and f"{caller.function.name}.".startswith(f"{routine.owner}."):
            return 2 + len(routine.owner)
        if routine.owner and routine.owner not in self._outlines[routine.file].classes:
            return 0
        if same_file:
            return 2
        path = PurePosixPath(routine.file)
        names = {routine.owner} if routine.owner else {routine.name, path.stem, path.parent.name}
        is_conftest = path.stem == "conftest" and PurePosixPath(caller.file).is_relative_to(path.parent)
        return int(is_conftest or bool(names & self._names_in(caller.file)))

    def _names_in(self, file: str) -> set[str]:
        """What it imports, and the bases of those classes."""
        if file not in self._known_names:
            outline = self._outlines[file]
            names, more = set[str](), {*outline.imports, *outline.classes}
            while more:
                names |= more
                more = {base for name in more for base in self._bases.get(name, ())} - names
            self._known_names[file] = names
        return self._known_names[file]

    @cached_property
    def _bases(self) -> dict[str, list[str]]:
        bases: dict[str, list[str]] = defaultdict(list)
        for outline in self._outlines.values():
            for name, its_bases in outline.classes.items():
                bases[name] += its_bases
        return bases


class Passage:
    """The way that one test took through the code."""

    def __init__(self, code: Code, work: Work, test: Routine) -> None:
        self.code, self.work, self.test = code, work, test
        self._marks = set(work.marks)
        self.entered = [code.entries[mark] for mark in work.marks if mark in code.entries]
        self.ran = frozenset(
            token for it in self.entered for token, check in self.checks_of(it).items() if check.id in self._marks
        )
        """The tokens of the checks that passed."""

    def checks_of(self, routine: Routine) -> dict[str, Check]:
        return routine.as_test if routine is self.test else routine.as_helper

    @cached_property
    def reach(self) -> dict[Routine, tuple[Step, ...]]:
        """No call leads to `setUp` or an automatic fixture, so what was entered counts too."""
        return self.code.reach([self.test, *self.entered])

    @cached_property
    def sites(self) -> dict[str, Site]:
        """By token, the checks that the test may get to. Of two with one token, that in a function that started."""
        return {
            token: Site(check, (*self.reach[routine], Step(routine, check.line)))
            for routine in (*reversed(self.reach), *self.entered)
            for token, check in self.checks_of(routine).items()
        }

    @cached_property
    def detours(self) -> list[Detour]:
        """Every branch that went round something, the outermost first in each function."""
        return [
            Detour(routine, branch)
            for routine in self.entered
            for branch in sorted(routine.function.branches, key=lambda branch: branch.first)
            if (branch.id in self._marks) == branch.when_hit
        ]

    def detour(self, site: Site) -> Detour | None:
        """The branch that went round a check that didn't run, or round a call on the way to it."""
        for routine, line in reversed(site.steps):
            if routine in self.entered:
                return next((it for it in self.detours if it.routine is routine and _spans(it.branch, line)), None)
        return None

    def is_own(self, routine: Routine) -> bool:
        """It is the test's function, or is defined within that."""
        return routine.file == self.test.file and f"{routine.function.name}.".startswith(f"{self.test.function.name}.")

    def is_left_to_helper(self, site: Site) -> bool:
        """It is a helper's check, and the test itself didn't go round the call."""
        detour = self.detour(site)
        return not self.is_own(site.routine) and not (detour and self.is_own(detour.routine))

    def may_be_elsewhere(self, site: Site) -> bool:
        """Its function didn't start here, but may have in a child process."""
        return self.work.children and site.routine not in self.entered and not self.detour(site)

    def ran_once(self, site: Site) -> bool:
        """It falls to whichever test is first, as in a cached helper."""
        return self.is_left_to_helper(site) and site.check.id in (self.code.hit if site.once else self.code.shared)

    def alternatives(self, site: Site, tokens: Iterable[str]) -> Iterator[str]:
        """Those of the checks that lie in another branch than the site does."""
        lines = dict(site.steps)
        known_way_round = self.detour(site)
        for token in tokens:
            if not known_way_round or any(
                _spans(branch, line) and not _spans(branch, lines[routine]) and not _is_loop(branch)
                for routine, line in self.sites[token].steps
                if routine in lines
                for branch in routine.function.branches
            ):
                yield token


def _spans(branch: Branch, line: int) -> bool:
    return branch.first <= line <= branch.last


def _is_loop(branch: Branch) -> bool:
    return branch.kind in ("for", "while")
