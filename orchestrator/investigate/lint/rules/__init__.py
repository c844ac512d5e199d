"""The table of lint rules."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from orchestrator.investigate.lint.module import Located, Module
from orchestrator.investigate.lint.project import Project
from orchestrator.investigate.lint.rules import broad_probe, broad_skip, declared_importorskip, loose_xfail


class Rule(NamedTuple):
    summary: str
    check: Callable[[Module, Project], Iterator[tuple[Located, str]]]


RULES = {
    "broad-skip": Rule("A broad except that skips", broad_skip.check),
    "broad-probe": Rule("A broad except that answers an availability question with False or None", broad_probe.check),
    "declared-importorskip": Rule("importorskip of a declared dependency", declared_importorskip.check),
    "loose-xfail": Rule("An xfail with no condition, raises or strict", loose_xfail.check),
}
