"""Passed at its baseline; now fails, errs, crashes, times out or lies under a collection error."""

from collections.abc import Iterator

from orchestrator.audit.rules.rule import Case, Flag, NoDetails, OutcomeRule, baseline_title, tests_phrase
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import FAILING


class NewFailure(OutcomeRule[NoDetails]):
    name = "new-failure"
    about_failures = True
    bars_recovery = True

    def flags(self, case: Case) -> Iterator[Flag]:
        for result, past in case.having(*FAILING):
            if past.passed:
                yield Flag(result.id, Severity.HIGH, result, past.passed)

    def headline(self, finding: Finding) -> str:
        passed = f"that passed in {baseline_title(finding)}"
        return tests_phrase(finding, f"{passed} now fails", f"{passed} now fail")
