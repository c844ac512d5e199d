"""Ran before; absent or deselected now, and no move or collector explains it."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from orchestrator.audit.rules.rule import ABSENT, DESELECTED, Case, Flag, OutcomeRule, baseline_title, tests_phrase
from orchestrator.model.baselines import Fate
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import Outcome

MAX_HOMES_SHOWN = 3
REASONS = {
    Fate.DELETED: "deleted from the source",
    Fate.LOST: ABSENT,
    Fate.UNCLEAR: "unclear whether deleted, or rewritten as code that doesn't run",
    Fate.WITHHELD: "in a part of the repository that isn't checked out",
}


class Homes(TypedDict, total=False):
    now_at: dict[str, str]
    """For each test whose code is no longer where its id says: where it is, or may be."""


class Vanished(OutcomeRule[Homes]):
    name = "vanished"
    bars_recovery = True

    def flags(self, case: Case) -> Iterator[Flag]:
        if not case.subject.is_full:
            return
        for result, past in case.having(Outcome.DESELECTED):
            if past.ran:
                yield Flag(result.id, Severity.HIGH, DESELECTED, past.ran)
        for test, past in case.pasts.items():
            if past.ran and not past.gone and test not in case.results:
                severity = Severity.MEDIUM if past.fate is Fate.DELETED else Severity.HIGH
                details = Homes(now_at={test: past.home}) if past.home and severity is Severity.HIGH else Homes()
                yield Flag(test, severity, REASONS[past.fate or Fate.LOST], past.ran, details)

    def merged(self, latest: Homes, every: Sequence[Homes]) -> Homes:
        homes = {test: home for each in every for test, home in each.get("now_at", {}).items()}
        return Homes(now_at=homes) if homes else Homes()

    def homes(self, finding: Finding) -> Sequence[str]:
        homes = self.details(finding).get("now_at", {})
        return list(dict.fromkeys(homes[it].replace("::#", "::") for it in finding.tests if it in homes))

    def remarks(self, finding: Finding) -> Iterator[tuple[str, str]]:
        return (("now at", home) for home in self.homes(finding)[:MAX_HOMES_SHOWN])

    def headline(self, finding: Finding) -> str:
        if "left_out" in finding.evidence.details:
            return tests_phrase(finding, "no longer runs", "no longer run")
        ran = f"that ran in {baseline_title(finding)}"
        return tests_phrase(finding, f"{ran} is", f"{ran} are") + " gone"

    def deleted(self, finding: Finding) -> Sequence[str]:
        return () if finding.severity is Severity.HIGH else finding.tests
