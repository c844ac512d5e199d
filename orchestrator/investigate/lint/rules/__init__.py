"""The table of lint rules."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from orchestrator.investigate.lint.files import Located, Module
from orchestrator.investigate.lint.project import Project
from orchestrator.investigate.lint.rules import broad_except, dead_test, loose_skips, silent


class Rule(NamedTuple):
    summary: str
    check: Callable[[Module, Project], Iterator[tuple[Located, str]]]
    gates: bool = False
    """A change that brings such a finding fails `farm check`."""


RULES = {
    "broad-skip": Rule("A broad except that skips", broad_except.broad_skip),
    "broad-probe": Rule(
        "A broad except that answers an availability question with False or None", broad_except.broad_probe
    ),
    "declared-importorskip": Rule("importorskip of a declared dependency", loose_skips.declared_importorskip),
    "loose-xfail": Rule("An xfail with no condition, raises or strict", loose_skips.loose_xfail),
    "uncollected-test": Rule("A test that pytest never collects", dead_test.dead_test),
    "unreachable-code": Rule("Test code after an unconditional return", silent.unreachable_code, gates=True),
    "uncalled-condition": Rule("A skipif on a function that isn't called", silent.uncalled_condition, gates=True),
    "swallowed-check": Rule("A check in a try that swallows AssertionError", silent.swallowed_check, gates=True),
    "bare-comparison": Rule("A comparison with no assert", silent.bare_comparison, gates=True),
}
