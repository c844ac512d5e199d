"""Executed in no environment of the run."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from orchestrator.audit.advice import advise
from orchestrator.audit.rules.rule import DESELECTED, SKIPS, Case, Flag, Rule, tests_phrase
from orchestrator.model.audits import Verdict
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import Outcome
from pytest_cuda_farm.nodeids import collectors_over


class Obstacle(TypedDict, total=False):
    claim: str | None
    fact: str | None
    unlock: str | None
    unproven: bool
    """The facts don't confirm the reason, so `unlock` holds only if it is true."""
    ran_in: str | None
    """The title of the last run that executed the tests here."""


class NeverRuns(Rule[Obstacle]):
    name = "never-runs"
    topic = SKIPS
    across_environments = True
    tally = "ran nowhere"

    def flags(self, case: Case) -> Iterator[Flag]:
        subject = case.subject
        elsewhere = {test for sibling in case.siblings for test in sibling.executed}
        if subject.collectors:
            # Where another job lists a module's tests, that job answers for them.
            listed = (test for sibling in case.siblings for test, it in sibling.results.items() if not it.collector)
            elsewhere |= {collector for test in listed for collector in collectors_over(test)}
        deselected = [result for result, _ in case.having(Outcome.DESELECTED)]
        for result, past in case.having(Outcome.SKIPPED):
            # A module skips before `-k` is applied, so nothing shows that its tests were asked for.
            if result.collector and subject.narrowed and deselected:
                continue
            if result.id not in elsewhere and not subject.judge(result).inapplicable:
                advice = advise(result, subject, past, case.siblings)
                details = Obstacle(claim=advice.claim, fact=advice.fact, unlock=advice.unlock)
                details["unproven"] = bool(advice.unlock) and advice.verdict is not Verdict.CONFIRMED
                details["ran_in"] = advice.ran_in.title if advice.ran_in else None
                yield Flag(result.id, Severity.MEDIUM, result, details=details)
        for result in deselected if subject.is_full and not subject.narrowed else ():
            if result.id not in elsewhere:
                yield Flag(result.id, Severity.MEDIUM, DESELECTED)

    def merged(self, latest: Obstacle, every: Sequence[Obstacle]) -> Obstacle:
        """Advice is given only where it holds for every test."""
        merged = latest.copy()
        for name in ("unlock", "ran_in"):
            if any(each.get(name) != latest.get(name) for each in every):
                merged[name] = None
        return merged

    def headline(self, finding: Finding) -> str:
        details, start = self.details(finding), f"{tests_phrase(finding, 'runs', 'run')} in no environment"
        if ran_in := details.get("ran_in"):
            return f"{start}, but ran here in {ran_in}"
        if unlock := details.get("unlock"):
            return f"{start}{', perhaps' if details.get('unproven') else ''} for want of {unlock}"
        return start
