"""The facts refute the skip's reason."""

from collections.abc import Iterator

from orchestrator.audit.rules.case import Case, Flag, tests_phrase
from orchestrator.model.audits import Verdict
from orchestrator.model.findings import Evidence, Finding, Severity
from orchestrator.model.results import Outcome


def flags(case: Case) -> Iterator[Flag]:
    for result, _ in case.having(Outcome.SKIPPED):
        judgement = case.subject.judge(result)
        if judgement.verdict is Verdict.CONTRADICTED:
            yield Flag(result.id, Severity.HIGH, result, evidence=Evidence(claim=judgement.claim, fact=judgement.fact))


def summary(finding: Finding) -> str:
    return f"{tests_phrase(finding, 'is', 'are')} skipped for a false reason ({finding.evidence.fact})"
