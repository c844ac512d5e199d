"""Executed in no environment of the run."""

from collections.abc import Iterator
from typing import TypedDict

from orchestrator.audit.rules.rule import DESELECTED, SKIPS, Case, Flag, Rule, tests_phrase
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import Outcome
from pytest_cuda_farm.nodeids import collectors_over


class Obstacle(TypedDict, total=False):
    claim: str | None
    fact: str | None
    unlock: str | None


class NeverRuns(Rule[Obstacle]):
    name = "never-runs"
    topic = SKIPS
    tally = "ran nowhere"

    def flags(self, case: Case) -> Iterator[Flag]:
        subject = case.subject
        elsewhere = {test for sibling in case.siblings for test in sibling.executed}
        if subject.collectors:
            elsewhere |= {collector for test in elsewhere for collector in collectors_over(test)}
        deselected = [result for result, _ in case.having(Outcome.DESELECTED)]
        for result, _ in case.having(Outcome.SKIPPED):
            # A module skips before `-k` is applied, so nothing shows that its tests were asked for.
            if result.collector and subject.narrowed and deselected:
                continue
            judgement = subject.judge(result)
            if result.id not in elsewhere and not judgement.inapplicable:
                details = Obstacle(claim=judgement.claim, fact=judgement.fact, unlock=judgement.unlock)
                yield Flag(result.id, Severity.MEDIUM, result, details=details)
        for result in deselected if subject.is_full and not subject.narrowed else ():
            if result.id not in elsewhere:
                yield Flag(result.id, Severity.MEDIUM, DESELECTED)

    def headline(self, finding: Finding) -> str:
        unlock = self.details(finding).get("unlock")
        return f"{tests_phrase(finding, 'runs', 'run')} in no environment" + (
            f" for want of {unlock}" if unlock else ""
        )
