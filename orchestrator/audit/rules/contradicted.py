"""The facts refute the skip's reason."""

from collections.abc import Iterator
from typing import TypedDict

from orchestrator.audit.rules.rule import Case, Flag, Rule, tests_phrase
from orchestrator.model.audits import Verdict
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import Outcome


class Refutation(TypedDict, total=False):
    claim: str | None
    fact: str | None


class Contradicted(Rule[Refutation]):
    name = "contradicted"

    def flags(self, case: Case) -> Iterator[Flag]:
        for result, _ in case.having(Outcome.SKIPPED):
            judgement = case.subject.judge(result)
            if judgement.verdict is Verdict.CONTRADICTED:
                yield Flag(
                    result.id, Severity.HIGH, result, details=Refutation(claim=judgement.claim, fact=judgement.fact)
                )

    def headline(self, finding: Finding) -> str:
        return f"{tests_phrase(finding, 'is', 'are')} skipped for a false reason ({self.refutation(finding)})"

    def refutation(self, finding: Finding) -> str | None:
        return self.details(finding).get("fact")
