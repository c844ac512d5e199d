"""Which tests a shard runs. Shards never talk: each works out the same split from the same durations."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Mapping

from pytest_cuda_farm.nodeids import file_of

from ..events import RoundPlan
from .durations import LEAST_SECONDS, UNKNOWN_SECONDS, spread


def own_tests(plan: RoundPlan, tests: list[str], groups: Mapping[str, str] | None) -> set[str]:
    """`groups` names what each test must run with, under a --dist mode that has groups.

    The answer doesn't depend on the order of `tests`, nor on the files that a worker has left to the others.
    """
    # No worker may see all of a file's neighbours where collection is split, so known files go by history alone.
    history = plan.durations if plan.may_split_collection and groups is None else {}
    loads = [0.0] * plan.shards
    shard_of, known_files = _deal(_of_tests(history), loads), set(map(file_of, history))
    for test in tests:
        if test not in shard_of and file_of(test) in known_files:
            shard_of[test] = zlib.crc32(test.encode(errors="backslashreplace")) % plan.shards + 1

    rest = {test: groups[test] if groups else test for test in sorted(tests) if test not in shard_of}
    durations, seconds = spread(plan.durations, tests), defaultdict[str, float](float)
    for test, group in rest.items():
        seconds[group] += max(durations.get(test, UNKNOWN_SECONDS), LEAST_SECONDS)
    dealt = _deal(seconds, loads)
    return {test for test in tests if (dealt[rest[test]] if test in rest else shard_of[test]) == plan.shard}


def own_durations(plan: RoundPlan) -> dict[str, float]:
    """For splitting collection. Another shard's test takes no time here, though some worker must still find it."""
    if plan.shards == 1:
        return plan.durations
    shard_of = _deal(_of_tests(plan.durations), [0.0] * plan.shards)
    return {
        name: seconds * (shard_of[name] == plan.shard) if name in shard_of else seconds / plan.shards
        for name, seconds in plan.durations.items()
    }


def _of_tests(durations: dict[str, float]) -> dict[str, float]:
    return {test: max(seconds, LEAST_SECONDS) for test, seconds in durations.items() if test != file_of(test)}


def _deal(seconds: Mapping[str, float], loads: list[float]) -> dict[str, int]:
    """The longest first, each to the shard with the least load so far. Adds to `loads`."""
    shard_of = {}
    for name in sorted(seconds, key=lambda name: (-seconds[name], name)):
        lightest = loads.index(min(loads))
        loads[lightest] += seconds[name]
        shard_of[name] = lightest + 1
    return shard_of
