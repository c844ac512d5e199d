"""Two jobs side by side, and one test through time."""

from dataclasses import dataclass

from orchestrator.model.findings import Difference
from orchestrator.model.records import Job, Run
from orchestrator.model.results import Outcome, Result


@dataclass(frozen=True)
class Transition:
    before: Outcome | None
    """None where the tests were absent."""
    after: Outcome | None
    reason: str
    """The later one, or else the earlier."""
    tests: tuple[str, ...]


@dataclass(frozen=True)
class JobDiff:
    before: Job
    after: Job
    transitions: list[Transition]
    """Those that lose a pass first."""
    differences: tuple[Difference, ...]
    moves: dict[str, str]
    """The old id of each new one."""
    unchanged: int


@dataclass(frozen=True)
class Diff:
    before: Run
    after: Run
    jobs: list[JobDiff]
    unpaired: list[Job]
    """Those with no counterpart on the other side."""


@dataclass(frozen=True)
class Sighting:
    run: Run
    job: Job
    result: Result | None
    """Under the id that the test had then, or that of the collector that hid it. None where it was absent."""


@dataclass(frozen=True)
class History:
    suite: str
    ids: list[str]
    """All that the test has had, the newest first."""
    sightings: list[Sighting]
    """The newest first."""
