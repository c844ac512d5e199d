"""Which tests a run executed nowhere, and which of its environments it needs."""

from dataclasses import dataclass
from enum import StrEnum

from orchestrator.model.records import Job, Run


class GapKind(StrEnum):
    UNLOCKABLE = "unlockable"
    CONTRADICTED = "contradicted"
    UNKNOWN = "unknown"
    BROKEN = "broken"
    """Under a collection error, or left without an outcome."""
    INAPPLICABLE = "inapplicable"


@dataclass(frozen=True)
class Gap:
    kind: GapKind
    title: str
    """What would unlock the tests or, where that isn't known, their reason."""
    reasons: tuple[str, ...]
    tests: tuple[str, ...]


@dataclass(frozen=True)
class Cover:
    environments: tuple[str, ...]
    smallest: bool
    """False where the search gave up, so that a smaller set may exist."""


@dataclass(frozen=True)
class SuiteCoverage:
    suite: str
    environments: tuple[str, ...]
    executed: int
    gaps: list[Gap]
    cover: Cover

    @property
    def never_executed(self) -> int:
        return sum(len(gap.tests) for gap in self.gaps)


@dataclass(frozen=True)
class Coverage:
    run: Run
    suites: list[SuiteCoverage]
    not_full: list[Job]
    """Narrowed or incomplete jobs: their environments may execute more than is shown."""
