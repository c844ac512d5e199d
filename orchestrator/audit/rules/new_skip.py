"""Passed at its baseline, skipped now."""

from collections.abc import Iterator

from orchestrator.audit.rules.rule import SKIPS, Case, Flag, NoDetails, OutcomeRule, baseline_title, tests_phrase
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import Outcome


class NewSkip(OutcomeRule[NoDetails]):
    name = "new-skip"
    topic = SKIPS
    explained = True

    def flags(self, case: Case) -> Iterator[Flag]:
        for result, past in case.having(Outcome.SKIPPED):
            if past.passed:
                yield Flag(result.id, Severity.INFO if case.subject.stripped else Severity.HIGH, result, past.passed)

    def headline(self, finding: Finding) -> str:
        return tests_phrase(
            finding, *(f"that passed in {baseline_title(finding)} {verb} skipped" for verb in ("is", "are"))
        )
