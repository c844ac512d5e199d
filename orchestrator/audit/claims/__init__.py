"""Reads a skip's reason as a claim and checks it against the facts."""

from orchestrator.audit.claims.logic import Claim, assess, describe, is_fully_read
from orchestrator.audit.claims.reasons import read_needs, read_reason, without_prefix
from orchestrator.model.audits import Judgement, Verdict
from orchestrator.model.errors import BadInput
from orchestrator.model.expectations import Skips
from orchestrator.model.facts import Facts
from orchestrator.model.names import matches

VERDICTS = {True: Verdict.CONFIRMED, False: Verdict.CONTRADICTED, None: Verdict.UNKNOWN}


def judge(reason: str, facts: Facts, skips: Skips) -> Judgement:
    reason = without_prefix(reason)
    meaning = next((meaning for meaning in skips.meaning if matches(meaning.reason, reason)), None)
    if meaning is None:
        return _judgement(read_reason(reason), facts, declared=False)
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


def _judgement(claim: Claim, facts: Facts, *, declared: bool) -> Judgement:
    found = assess(claim, facts)
    return Judgement(VERDICTS[found.holds], describe(claim), "; ".join(found.facts) or None, found.unlock, declared)
