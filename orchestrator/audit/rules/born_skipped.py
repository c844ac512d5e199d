"""New since the baseline, skipped, and executed in no environment since."""

from collections.abc import Iterator
from typing import TypedDict

from orchestrator.audit.census import census_after, last_census
from orchestrator.audit.context import PROGRAMMING_ERRORS, Subject
from orchestrator.audit.rules.rule import SKIPS, Case, Flag, KeepingRule, tests_phrase
from orchestrator.model.audits import Verdict
from orchestrator.model.baselines import CENSUS, Kept, Past
from orchestrator.model.findings import Finding, RunRef, Severity
from orchestrator.model.results import Outcome, Result
from pytest_cuda_farm.nodeids import collectors_over, parts_of


class Excuse(TypedDict, total=False):
    verdict: str
    claim: str | None
    fact: str | None
    unlock: str | None


class BornSkipped(KeepingRule[Excuse]):
    name = "born-skipped"
    baseline = CENSUS
    topic = SKIPS

    def flags(self, case: Case) -> Iterator[Flag]:
        subject = case.subject
        # Only a full job shows that a test didn't move here.
        counted = subject.is_full and last_census(case.pasts) is not None
        unborn = [
            result
            for result, past in case.having(Outcome.SKIPPED)
            if not past.ran and (self._is_open(past) or (counted and (result.id not in case.pasts or past.unplaced)))
            if not past.settled
        ]
        if not unborn or subject.stripped:
            return
        # A new case of a function that runs or was known is no new test, and nor is the module of known tests.
        running = _with_holders({test for job in (subject, *case.siblings) for test in job.executed})
        older = {test for test, past in case.pasts.items() if not (past.gone or past.unplaced or self._is_open(past))}
        known = _with_holders(older)
        hidden = {test for test in older if not parts_of(test).parameters and test not in case.results}
        for result in unborn:
            function = result.id.partition("[")[0]
            if function in running or function in known or not hidden.isdisjoint(collectors_over(result.id)):
                continue
            judgement = subject.judge(result)
            if not judgement.inapplicable:
                mistaken = result.cause and result.cause.type in PROGRAMMING_ERRORS - {*subject.skips.expected_causes}
                false = judgement.verdict is Verdict.CONTRADICTED or mistaken
                excuse = Excuse(
                    verdict=judgement.verdict.value, claim=judgement.claim, fact=judgement.fact, unlock=judgement.unlock
                )
                yield Flag(result.id, Severity.HIGH if false else Severity.MEDIUM, result, details=excuse)

    def headline(self, finding: Finding) -> str:
        excuse, start = self.details(finding), tests_phrase(finding, "is new and has", "are new and have")
        if excuse.get("verdict") == Verdict.CONTRADICTED:
            return f"{start} never run, for a false reason ({excuse.get('fact')})"
        if excuse.get("verdict") == Verdict.CONFIRMED and excuse.get("unlock"):
            return f"{start} never run, for want of {excuse['unlock']}"
        return f"{start} never run"

    def refutation(self, finding: Finding) -> str | None:
        excuse = self.details(finding)
        return excuse.get("fact") if excuse.get("verdict") == Verdict.CONTRADICTED else None

    def remember(self, kept: Kept | None, result: Result, subject: Subject) -> Kept | None:
        return census_after(kept, result, subject)

    def reset(self, past: Past, run: RunRef) -> Past:
        return past._replace(flagged=tuple(it for it in past.flagged if it.rule != self.name), unplaced=False)

    def _is_open(self, past: Past) -> bool:
        return any(flagged.rule == self.name for flagged in past.flagged)


def _with_holders(tests: set[str]) -> set[str]:
    """Their functions, classes, files and folders."""
    functions = {test.partition("[")[0] for test in tests}
    return functions | {holder for function in functions for holder in collectors_over(function)}
