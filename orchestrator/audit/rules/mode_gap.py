"""Passes in one environment, but is skipped or absent in another with the same device, for no confirmed reason."""

from collections.abc import Iterator

from orchestrator.audit.context import Subject
from orchestrator.audit.rules.case import ABSENT, DESELECTED, Case, Flag, tests_phrase
from orchestrator.model.audits import Verdict
from orchestrator.model.findings import Evidence, Finding, Severity
from orchestrator.model.results import PASSING, Outcome, Result

MAX_ENVIRONMENTS_NAMED = 2


def flags(case: Case) -> Iterator[Flag]:
    subject = case.subject
    if not subject.is_full:
        return
    device = subject.job.environment.device
    peers = [peer for peer in case.siblings if peer.is_full and peer.job.environment.device == device]
    for test in {test for peer in peers for test in peer.executed - subject.executed}:
        passes_in = sorted(peer.job.environment.name for peer in peers if _passes(test, peer))
        if passes_in and (reason := _unexplained(test, subject)):
            yield Flag(test, Severity.MEDIUM, reason, evidence=Evidence(passes_in=tuple(passes_in)))


def summary(finding: Finding) -> str:
    others = finding.evidence.passes_in
    where = " and ".join(others) if len(others) <= MAX_ENVIRONMENTS_NAMED else f"{len(others)} other environments"
    return tests_phrase(finding, f"passes in {where} but doesn't", f"pass in {where} but don't") + " run here"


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
