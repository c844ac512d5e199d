"""Executed in no environment of the run."""

from collections.abc import Iterator

from orchestrator.audit.ids import collectors_over
from orchestrator.audit.rules.case import DESELECTED, Case, Flag, tests_phrase
from orchestrator.model.findings import Evidence, Finding, Severity
from orchestrator.model.results import Outcome


def flags(case: Case) -> Iterator[Flag]:
    subject = case.subject
    elsewhere = {test for sibling in case.siblings for test in sibling.executed}
    if subject.collectors:
        elsewhere |= {collector for test in elsewhere for collector in collectors_over(test)}
    for result, _ in case.having(Outcome.SKIPPED):
        judgement = subject.judge(result)
        if result.id not in elsewhere and not judgement.inapplicable:
            evidence = Evidence(claim=judgement.claim, fact=judgement.fact, unlock=judgement.unlock)
            yield Flag(result.id, Severity.MEDIUM, result, evidence=evidence)
    for result, _ in case.having(Outcome.DESELECTED) if subject.is_full else ():
        if result.id not in elsewhere:
            yield Flag(result.id, Severity.MEDIUM, DESELECTED)


def summary(finding: Finding) -> str:
    unlock = finding.evidence.unlock
    return f"{tests_phrase(finding, 'runs', 'run')} in no environment" + (f" for want of {unlock}" if unlock else "")
