"""What a rule is given, and what it gives back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from orchestrator.audit.baselines.inheritance import NO_PAST
from orchestrator.audit.context import Subject
from orchestrator.model.baselines import Past, Pasts
from orchestrator.model.findings import Evidence, Finding, RunRef, Severity
from orchestrator.model.results import Outcome, Result

ABSENT = "not collected"
DESELECTED = "deselected"


@dataclass(frozen=True)
class Case:
    subject: Subject
    pasts: Pasts = field(default_factory=dict)
    moves: dict[str, str] = field(default_factory=dict)
    siblings: Sequence[Subject] = ()
    """The run's other jobs of the same suite."""

    @cached_property
    def results(self) -> dict[str, Result]:
        """Known tests that a collector hides are here under their own ids."""
        return self.subject.unfolded(test for test, past in self.pasts.items() if not past.gone)

    def having(self, *outcomes: Outcome) -> Iterator[tuple[Result, Past]]:
        for test, result in self.results.items():
            if result.outcome in outcomes:
                yield result, self.pasts.get(test, NO_PAST)


class Flag(NamedTuple):
    """One test under one rule."""

    test: str
    severity: Severity
    reason: Result | str
    """The result whose reason counts, or the rule's own words."""
    baseline: RunRef | None = None
    evidence: Evidence = Evidence()


def tests_phrase(finding: Finding, singular: str, plural: str) -> str:
    """`1 test is`, `2 tests are`."""
    count = len(finding.tests)
    return f"1 test {singular}" if count == 1 else f"{count:,} tests {plural}"


def baseline_title(finding: Finding) -> str:
    run = finding.evidence.baseline_run
    title = run.title if run else "an earlier run"
    return f"{title} or before" if finding.evidence.oldest_baseline_run else title
