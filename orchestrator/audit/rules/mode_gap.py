"""Passes in one environment, but is skipped or absent in another with the same device, for no confirmed reason."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from orchestrator.audit.context import Subject
from orchestrator.audit.rules.rule import ABSENT, DESELECTED, SKIPS, Case, Flag, Rule, tests_phrase
from orchestrator.model.audits import Verdict
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import PASSING, Outcome, Result

MAX_ENVIRONMENTS_NAMED = 2


class Peers(TypedDict):
    passes_in: list[str]


class ModeGap(Rule[Peers]):
    name = "mode-gap"
    topic = SKIPS

    def flags(self, case: Case) -> Iterator[Flag]:
        subject = case.subject
        if not subject.is_full:
            return
        device = subject.job.environment.device
        peers = [peer for peer in case.siblings if peer.is_full and peer.job.environment.device == device]
        for test in {test for peer in peers for test in peer.executed - subject.executed}:
            passes_in = sorted(peer.job.environment.name for peer in peers if _passes(test, peer))
            if passes_in and (reason := _unexplained(test, subject)):
                yield Flag(test, Severity.MEDIUM, reason, details=Peers(passes_in=passes_in))

    def headline(self, finding: Finding) -> str:
        others = self.details(finding)["passes_in"]
        where = " and ".join(others) if len(others) <= MAX_ENVIRONMENTS_NAMED else f"{len(others)} other environments"
        return tests_phrase(finding, f"passes in {where} but doesn't", f"pass in {where} but don't") + " run here"

    def merged(self, latest: Peers, every: Sequence[Peers]) -> Peers:
        return Peers(passes_in=sorted({name for each in every for name in each["passes_in"]}))

    def outlasts(self, result: Result, subject: Subject) -> bool:
        """A job that isn't full looks for no gaps, so only a pass closes one."""
        return not subject.is_full and result.outcome not in PASSING


def _passes(test: str, peer: Subject) -> bool:
    return test in peer.executed and peer.results[test].outcome in PASSING


def _unexplained(test: str, subject: Subject) -> Result | str | None:
    result = subject.result_for(test)
    if result is None:
        return ABSENT
    if result.outcome is Outcome.DESELECTED:
        return DESELECTED
    if result.outcome is not Outcome.SKIPPED:
        return None
    judgement = subject.judge(result)
    return None if judgement.verdict is Verdict.CONFIRMED or judgement.inapplicable else result
