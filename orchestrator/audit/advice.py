"""What would let a skipped test run: a reading of its reason, unless history or another job knows better."""

from collections.abc import Iterable
from dataclasses import replace

from orchestrator.audit.claims.logic import REAL_GPU
from orchestrator.audit.context import Subject
from orchestrator.model.audits import Judgement, Verdict
from orchestrator.model.baselines import Past
from orchestrator.model.results import Outcome, Result


def advise(result: Result, subject: Subject, past: Past, siblings: Iterable[Subject]) -> Judgement:
    """`siblings` are the suite's other jobs in the run."""
    judgement = subject.judge(result)
    if past.ran:
        return replace(judgement, unlock=None, ran_in=past.ran)
    # An acceptance forgets when the test ran, but it did.
    is_doubtful = past.settled and judgement.verdict is not Verdict.CONFIRMED
    if judgement.unlock and (is_doubtful or any(_was_in_vain(judgement, result, other) for other in siblings)):
        return replace(judgement, unlock=None, in_vain=True)
    return judgement


def _was_in_vain(judgement: Judgement, result: Result, other: Subject) -> bool:
    """The other job has what the reason asks for, and skips the test all the same."""
    there = other.result_for(result.id)
    if not there or there.outcome is not Outcome.SKIPPED:
        return False
    if REAL_GPU in (judgement.unlock or ""):
        return bool(other.facts.get("gpus")) and not other.facts.get("simulator")
    return there.reason != result.reason and other.judge(result).verdict is Verdict.CONTRADICTED
