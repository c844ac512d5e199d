"""Marked xfail, and passes."""

from collections.abc import Iterator

from orchestrator.audit.rules.rule import Case, Flag, NoDetails, Rule, tests_phrase
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import Outcome, is_strict_xpass


class StaleXfail(Rule[NoDetails]):
    name = "stale-xfail"

    def flags(self, case: Case) -> Iterator[Flag]:
        for result, _ in case.having(Outcome.XPASSED, Outcome.FAILED):
            if result.outcome is Outcome.XPASSED or is_strict_xpass(result):
                yield Flag(result.id, Severity.MEDIUM, result)

    def headline(self, finding: Finding) -> str:
        return f"{tests_phrase(finding, 'passes', 'pass')} under an xfail mark that can go"
