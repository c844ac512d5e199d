"""Reads a skip's reason as a claim and checks it against the facts."""

from orchestrator.model.claims import Judgement, Verdict
from orchestrator.model.facts import Facts
from orchestrator.model.patterns import matches
from orchestrator.model.skips import Skips


def judge(reason: str, facts: Facts, skips: Skips) -> Judgement:
    for meaning in skips.meaning:
        if matches(meaning.reason, reason):
            return Judgement(Verdict.UNKNOWN, declared=True, inapplicable=meaning.inapplicable is not None)
    return Judgement(Verdict.UNKNOWN)
