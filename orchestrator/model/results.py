"""What became of tests."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from orchestrator.model.facts import Facts
from orchestrator.model.origins import Tested
from pytest_cuda_farm.outline import Outline, Work


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    XPASSED = "xpassed"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    DESELECTED = "deselected"
    NOT_RUN = "not-run"


PASSING = frozenset({Outcome.PASSED, Outcome.XPASSED})
FAILING = frozenset({Outcome.FAILED, Outcome.ERROR, Outcome.CRASHED, Outcome.TIMEOUT})
EXECUTED = PASSING | FAILING | {Outcome.XFAILED}


class Cause(NamedTuple):
    """The exception that was being handled when a test skipped, or that made it xfail or fail."""

    type: str
    message: str
    location: str | None = None
    """`file:line` of the last line of the suite's code that it passed through."""


class Result(NamedTuple):
    """One test, or one module or class that was skipped or failed in collection.

    A new field goes here, into the plugin's `ResultRecord` and into `store/results.py`. The rest goes by name.
    """

    id: str
    outcome: Outcome
    reason: str | None = None
    """The text that the author wrote, or the failure's message."""
    cause: Cause | None = None
    duration: float = 0.0
    location: str | None = None
    """`file:line` of the skip or the failure, with the file relative to the suite's root where it lies under it."""
    traceback: str | None = None
    collector: bool = False
    work: Work | None = None
    """None where it wasn't recorded, as in other tools' reports."""


@dataclass(frozen=True)
class Account:
    """One result per id, from one report or attempt."""

    results: list[Result]
    problems: list[str] = field(default_factory=list)
    """Why the account isn't full, a sentence each. Empty when every collected test has an outcome."""
    started_at: datetime | None = None
    facts: Facts | None = None
    """Where the report itself holds them, as the plugin's does."""
    outlines: list[Outline] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What a reader should know of an import, although it leaves the account full."""
    tested: Tested = field(default_factory=Tested)


def count_outcomes(results: Iterable[Result]) -> dict[Outcome, int]:
    counts = Counter(result.outcome for result in results)
    return {outcome: counts[outcome] for outcome in Outcome if counts[outcome]}


def is_strict_xpass(result: Result) -> bool:
    return result.outcome is Outcome.FAILED and (result.reason or "").startswith("[XPASS(strict)]")
