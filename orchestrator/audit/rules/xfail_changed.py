"""Still xfails, with another exception type."""

from collections.abc import Iterator
from typing import TypedDict

from orchestrator.audit.context import Subject
from orchestrator.audit.rules.rule import Case, Flag, KeepingRule, Rule, tests_phrase
from orchestrator.model.baselines import XFAIL_BASELINE, Kept, Past
from orchestrator.model.findings import Finding, RunRef, Severity
from orchestrator.model.results import PASSING, Outcome, Result


class Exceptions(TypedDict):
    exception_before: str
    exception_now: str


class XfailChanged(KeepingRule[Exceptions]):
    name = "xfail-changed"
    baseline = XFAIL_BASELINE

    def flags(self, case: Case) -> Iterator[Flag]:
        for result, past in case.having(Outcome.XFAILED):
            kept = past.kept.get(self.baseline)
            if result.cause and kept and kept.seen and result.cause.type != kept.seen:
                details = Exceptions(exception_before=str(kept.seen), exception_now=result.cause.type)
                yield Flag(result.id, Severity.MEDIUM, result, kept.run, details)

    def headline(self, finding: Finding) -> str:
        details = self.details(finding)
        before, now = details["exception_before"], details.get("exception_now")
        return f"{tests_phrase(finding, 'xfails', 'xfail')} with {now} in place of {before}"

    def remember(self, kept: Kept | None, result: Result, subject: Subject) -> Kept | None:
        """The type with which the test began to xfail. Another isn't remembered until it is accepted."""
        if result.outcome is Outcome.XFAILED and result.cause and (not kept or kept.seen in (None, result.cause.type)):
            return Kept(subject.run, result.cause.type)
        return None if result.outcome in PASSING else kept

    def inherits(self, own: Past) -> bool:
        return not (own.passed or own.settled)

    def taken_back(self, main: Past, accepted: RunRef) -> bool:
        return Rule.taken_back(self, main, accepted)
