"""What a traced rerun shows of one skip."""

from dataclasses import dataclass

from orchestrator.model.findings import Handled
from orchestrator.model.records import Job
from orchestrator.model.results import Result


@dataclass(frozen=True)
class Caught:
    handled: Handled
    at_import: bool
    distance: int | None
    """Steps from the skip's condition to the code that caught it. None where the condition doesn't depend on it."""


@dataclass(frozen=True)
class Excerpt:
    file: str
    line: int
    text: str


@dataclass(frozen=True)
class Explanation:
    id: str
    job: Job
    """The one in which the test was skipped."""
    skipped: Result
    """The test, or the module that hid it."""
    rerun: Result | None
    """None where the rerun neither found the test nor skipped its module."""
    condition: str | None
    source: tuple[Excerpt, ...]
    """The skip itself, then the code that led there."""
    caught: tuple[Caught, ...]
    """The nearest to the condition first."""
