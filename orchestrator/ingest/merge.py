"""Joins the results of shards into one per id."""

from collections.abc import Iterable
from itertools import chain

from orchestrator.model.results import Outcome, Result

_WEAKEST_FIRST = (
    Outcome.DESELECTED,
    Outcome.NOT_RUN,
    Outcome.SKIPPED,
    Outcome.PASSED,
    Outcome.XPASSED,
    Outcome.XFAILED,
    Outcome.ERROR,
    Outcome.FAILED,
    Outcome.TIMEOUT,
    Outcome.CRASHED,
)
_WEIGHT = {outcome: weight for weight, outcome in enumerate(_WEAKEST_FIRST)}


def merge_results(earlier: Iterable[Result], later: Iterable[Result]) -> list[Result]:
    """The weightier outcome stands, whatever the order: a failure, then any execution, then a skip."""
    merged: dict[str, Result] = {}
    for result in chain(earlier, later):
        known = merged.get(result.id)
        merged[result.id] = result if known is None else _join(known, result)
    return list(merged.values())


def _join(first: Result, second: Result) -> Result:
    if first.outcome != second.outcome:
        return max(first, second, key=lambda result: _WEIGHT[result.outcome])
    return first._replace(
        reason=first.reason or second.reason,
        cause=first.cause or second.cause,
        duration=first.duration or second.duration,
        location=first.location or second.location,
        traceback=first.traceback or second.traceback,
    )
