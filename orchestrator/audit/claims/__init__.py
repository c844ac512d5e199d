"""Reads a skip's reason as a claim and checks it against the facts."""

from orchestrator.audit.claims.conditions import read_condition
from orchestrator.audit.claims.kinds.packages import with_packages_named
from orchestrator.audit.claims.logic import Claim, assess, describe, irrefutable, is_fully_read, negate
from orchestrator.audit.claims.reasons import LONGEST_READ, read_needs, read_reason, without_prefix
from orchestrator.model.audits import Judgement, Verdict
from orchestrator.model.errors import BadInput
from orchestrator.model.expectations import Skips
from orchestrator.model.facts import Facts
from orchestrator.model.names import matches

VERDICTS = {True: Verdict.CONFIRMED, False: Verdict.CONTRADICTED, None: Verdict.UNKNOWN}


def judge(reason: str, facts: Facts, skips: Skips, condition: str | None = None) -> Judgement:
    """`condition` is the source text of what led to the skip."""
    reason = without_prefix(reason)
    meaning = next((meaning for meaning in skips.meaning if matches(meaning.reason, reason)), None)
    if meaning is None:
        return _judgement(_claim(reason, condition, facts), facts, declared=False)
    if meaning.needs is None:
        return Judgement(Verdict.UNKNOWN, claim=meaning.inapplicable, declared=True, inapplicable=True)
    return _judgement(read_needs(meaning.needs), facts, declared=True)


def check_meanings(skips: Skips, where: str) -> None:
    """Refuses a `needs` with words that no fact answers. `where` names the suite or its file."""
    for meaning in skips.meaning:
        if meaning.needs is not None and not is_fully_read(read_needs(meaning.needs)):
            raise BadInput(
                f"{where}: skips.meaning: can't read needs = {meaning.needs!r}; write a requirement such as "
                "'2 GPUs', 'compute capability >= 9.0', 'package pyglet' or 'CUDA_HOME or CUDA_PATH'"
            )


def _claim(reason: str, condition: str | None, facts: Facts) -> Claim:
    """The words, unless the condition says something else or settles what they leave open."""
    words = read_reason(reason)
    holds = assess(words, facts).holds
    if holds is None and len(reason) <= LONGEST_READ:
        named = read_reason(with_packages_named(reason, facts))
        if assess(named, facts).holds is False:
            words, holds = named, False
    if holds or not condition:
        return words
    guard = read_condition(condition)
    if holds is None:
        # Words about the machine make it unlikely that the condition's names are a test's parameters.
        claim = guard.claim if describe(words) else guard.certain
        return claim if assess(claim, facts).holds is False else words
    if describe(negate(guard.claim)) == describe(words):
        return words  # The condition is the wrong way round.
    by_condition = assess(guard.claim, facts).holds
    if by_condition:
        return guard.claim
    if by_condition is None and any(assess(part, facts).holds is not False for part in guard.exceptions):
        return irrefutable(words)
    return words


def _judgement(claim: Claim, facts: Facts, *, declared: bool) -> Judgement:
    found = assess(claim, facts)
    return Judgement(VERDICTS[found.holds], describe(claim), "; ".join(found.facts) or None, found.unlock, declared)
