"""Passed at its baseline, xfailed now."""

from collections.abc import Iterator

from orchestrator.audit.rules.rule import Case, Flag, NoDetails, OutcomeRule, baseline_title, tests_phrase
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import Outcome


class NewXfail(OutcomeRule[NoDetails]):
    name = "new-xfail"

    def flags(self, case: Case) -> Iterator[Flag]:
        for result, past in case.having(Outcome.XFAILED):
            if past.passed:
                yield Flag(result.id, Severity.HIGH, result, past.passed)

    def headline(self, finding: Finding) -> str:
        passed = f"that passed in {baseline_title(finding)}"
        return tests_phrase(finding, f"{passed} fails", f"{passed} fail") + " behind an xfail mark"
