"""Passed and failed on the same lock and environment."""

from collections.abc import Iterator

from orchestrator.audit.rules.rule import Case, Flag, NoDetails, Rule, tests_phrase
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import FAILING, PASSING


class Flaky(Rule[NoDetails]):
    name = "flaky"

    def flags(self, case: Case) -> Iterator[Flag]:
        lock = case.subject.lock
        for result, past in case.having(*PASSING, *FAILING) if lock else ():
            if not result.collector and lock == (past.failed_on if result.outcome in PASSING else past.passed_on):
                yield Flag(result.id, Severity.INFO, "")

    def headline(self, finding: Finding) -> str:
        return f"{tests_phrase(finding, 'has', 'have')} both passed and failed with the same packages and source"
