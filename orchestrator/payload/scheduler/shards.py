"""Which tests a shard runs. Shards never talk: each works out the same split from the same durations."""

from __future__ import annotations

import zlib
from collections.abc import Mapping

from pytest_cuda_farm.nodeids import file_of

from ..events import RoundPlan
from .durations import UNKNOWN_SECONDS, Grouping, seconds_by_group, spread


def own_tests(plan: RoundPlan, tests: list[str], group_of: Grouping, *, by_marks: bool = False) -> set[str]:
    """The answer doesn't depend on the order of `tests`, nor on the files that a worker has left to the others.

    Groups that go `by_marks` can't be told from the ids in the durations.
    """
    # No worker may see all of a file's neighbours where collection is split, so known files go by history alone.
    history = plan.durations if plan.may_split_collection and not by_marks else {}
    loads = [0.0] * plan.shards
    shard_of, known_files = _deal(_listed_groups(history, group_of), loads), set(map(file_of, history))
    durations, rest = spread(plan.durations, tests), {}
    for test in sorted(tests):
        if file_of(test) not in known_files:
            rest[test] = durations.get(test, UNKNOWN_SECONDS)
        elif (group := group_of(test)) not in shard_of:
            shard_of[group] = zlib.crc32(group.encode(errors="backslashreplace")) % plan.shards + 1
    shard_of |= _deal(seconds_by_group(rest, group_of), loads)
    return {test for test in tests if shard_of[group_of(test)] == plan.shard}


def own_durations(plan: RoundPlan, group_of: Grouping) -> dict[str, float]:
    """For splitting collection. Another shard's test takes no time here, though some worker must still find it."""
    if plan.shards == 1:
        return plan.durations
    shard_of = _deal(_listed_groups(plan.durations, group_of), [0.0] * plan.shards)
    return {
        name: seconds / plan.shards if name == file_of(name) else seconds * (shard_of[group_of(name)] == plan.shard)
        for name, seconds in plan.durations.items()
    }


def _listed_groups(durations: dict[str, float], group_of: Grouping) -> dict[str, float]:
    return seconds_by_group({test: seconds for test, seconds in durations.items() if test != file_of(test)}, group_of)


def _deal(seconds: Mapping[str, float], loads: list[float]) -> dict[str, int]:
    """The longest first, each to the shard with the least load so far. Adds to `loads`."""
    shard_of = {}
    for name in sorted(seconds, key=lambda name: (-seconds[name], name)):
        lightest = loads.index(min(loads))
        loads[lightest] += seconds[name]
        shard_of[name] = lightest + 1
    return shard_of
