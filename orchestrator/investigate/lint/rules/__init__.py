"""The table of lint rules."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from orchestrator.investigate.lint.files import Located, Module
from orchestrator.investigate.lint.project import Project
from orchestrator.investigate.lint.rules import broad_except, loose_skips


class Rule(NamedTuple):
    summary: str
    check: Callable[[Module, Project], Iterator[tuple[Located, str]]]


RULES = {
    "broad-skip": Rule("A broad except that skips", broad_except.broad_skip),
    "broad-probe": Rule(
        "A broad except that answers an availability question with False or None", broad_except.broad_probe
    ),
    "declared-importorskip": Rule("importorskip of a declared dependency", loose_skips.declared_importorskip),
    "loose-xfail": Rule("An xfail with no condition, raises or strict", loose_skips.loose_xfail),
}
