"""Decides, from all of a suite's outlines, which stray tests are dead. The audit and `farm lint` both ask here."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_cuda_farm.outline import Outline, Stray

CAUSES = {
    "shadowed": ("a later definition takes its name", "rename one of the two"),
    "class": ("its class's name doesn't match python_classes, and no class inherits it", "rename the class"),
    "constructor": ("pytest ignores a class that has a constructor", "use `setup_method` or a fixture"),
    "nested": ("it is nested where pytest doesn't look, and nothing uses it", "move it out"),
    "unreached": ("it is under a condition that never holds in pytest", "move it out"),
    "file": ("its file's name doesn't match python_files, and nothing imports it", "rename the file"),
}
"""The reason and the remedy for each kind of stray. Keys are made from the reasons, so they can't change."""

_PLAIN_BASES = frozenset({"object", "ABC"})


class DeadTest(NamedTuple):
    file: str
    stray: Stray

    @property
    def id(self) -> str:
        return "::".join([self.file, *self.stray.name.split(".")])

    @property
    def reason(self) -> str:
        return CAUSES[self.stray.kind][0]


def dead_tests(outlines: Collection[Outline]) -> Iterator[DeadTest]:
    doubted = [outline for outline in outlines if outline.strays]
    bases: dict[str, set[str]] = defaultdict(set)
    for outline in outlines if doubted else ():
        for name, its_bases in outline.classes.items():
            bases[name.rpartition(".")[2]].update(its_bases)
    for outline in doubted:
        path = PurePosixPath(outline.file)
        module = path.parent.name if path.stem == "__init__" else path.stem
        importers = [other for other in outlines if other is not outline and module in other.imports]
        used = {name for other in importers for name in _names_in(other)}
        for stray in outline.strays:
            if stray.kind == "file":
                is_alive = bool(importers)
            else:
                is_alive = stray.owner is not None and (stray.owner in used or _may_be_unittest(stray.owner, bases))
            if stray.kind in CAUSES and not is_alive:
                yield DeadTest(outline.file, stray)


def _names_in(outline: Outline) -> Iterator[str]:
    return chain(outline.imports, *outline.classes.values(), *(function.uses for function in outline.functions))


def _may_be_unittest(name: str, bases: dict[str, set[str]]) -> bool:
    """pytest collects a TestCase whatever its name and constructor, and a base from outside may be one."""
    found, waiting = set[str](), [name]
    while waiting:
        new = bases.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    # A base with its heir's own name comes from elsewhere.
    return any(it.endswith("TestCase") or it not in bases or it in bases[it] for it in found - _PLAIN_BASES)
