"""How many workers a job gets, learnt from how long its predecessors took.

More isn't always faster: each worker collects the whole suite, and the driver creates CUDA contexts one at a time.
"""

from collections.abc import Sequence
from math import ceil
from statistics import median_low

from orchestrator.model.fleet import Timing
from orchestrator.model.host import Host
from orchestrator.model.job import JobSpec
from orchestrator.plan.placement import cores_needed

JOBS_REMEMBERED = 30
"""A count that lost is tried again once it is forgotten, since suites change."""
_SECOND_CHANCE_AFTER = 5
_LATEST = 3
_STEP = 0.75
_AS_GOOD = 1.02


def cores_to_use(spec: JobSpec, host: Host, timings: Sequence[Timing]) -> int:
    """One worker runs on each, unless the suite says how many. `timings` are newest first."""
    most = cores_needed(spec, host)
    if spec.suite.pytest.workers is not None:
        return most
    return next_count(most, [timing for timing in timings if timing.host == host.name])


def next_count(most: int, timings: Sequence[Timing]) -> int:
    """The best count so far, or a neighbour of it that hasn't had a fair try. `timings` are newest first."""
    ladder, recent = _ladder(most), timings[:JOBS_REMEMBERED]
    seconds = {count: [timing.seconds for timing in recent if timing.cores == count] for count in ladder}
    # The lower median, so that one slow night counts for nothing once there is a second.
    usual = {count: median_low(taken[:_LATEST]) for count, taken in seconds.items() if taken}
    if not usual:
        return most
    best = min(count for count in usual if usual[count] <= min(usual.values()) * _AS_GOOD)
    just_tried = {timing.cores for timing in recent[:_SECOND_CHANCE_AFTER]}
    place = ladder.index(best)
    for count in ladder[max(0, place - 1) : place + 2]:
        if len(seconds[count]) < 2 and count not in just_tried:
            return count
    return best


def _ladder(most: int) -> list[int]:
    """Upwards, in steps so small that a try costs at most a third more time. So it never reaches below 3."""
    ladder = [most]
    while (lower := ceil(ladder[0] * _STEP)) < ladder[0]:
        ladder.insert(0, lower)
    return ladder
