"""Orders tests by their durations, so that xdist's own schedulers fill the workers evenly."""

from __future__ import annotations

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import islice

from pytest_cuda_farm.nodeids import collectors_over, file_of, scope_of

SLOW_SECONDS = 0.5
"""Quicker tests keep their place beside their neighbours, whose fixtures they share."""
UNKNOWN_SECONDS = SLOW_SECONDS / 2
"""For a test without history, which may well be slow."""
LEAST_SECONDS = 0.002
"""What pytest itself spends on a test, which durations don't show in full."""
Grouping = Callable[[str], str]
GROUP_OF: dict[str, Grouping] = {"loadscope": scope_of, "loadfile": file_of}
"""What runs in one worker, under the --dist modes that deal out groups of tests."""


def grouping(mode: str, independent: Collection[str] = ()) -> Grouping:
    """Names what a test must run with. Under the `independent` classes, files and folders, that is only itself."""
    group_of, free = GROUP_OF.get(mode), set(map(posixpath.normpath, independent))
    return lambda test: group_of(test) if group_of and free.isdisjoint(collectors_over(test)) else test


def seconds_by_group(durations: dict[str, float], group_of: Grouping) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for test, duration in durations.items():
        seconds[group_of(test)] += max(duration, LEAST_SECONDS)
    return seconds


def spread(durations: dict[str, float], ids: Iterable[str]) -> dict[str, float]:
    """Where the durations have a file's own id, its tests without an entry share those seconds."""
    unlisted = {test: file_of(test) for test in ids if test not in durations and file_of(test) in durations}
    sharers = Counter(unlisted.values())
    return durations | {test: durations[file] / sharers[file] for test, file in unlisted.items()}


def balanced(ids: list[str], durations: dict[str, float], workers: int) -> list[str]:
    """`worksteal` deals runs of equal length and steals from their ends, so each run leads with its slowest tests."""
    slow = sorted((test for test in ids if durations.get(test, 0) >= SLOW_SECONDS), key=lambda test: -durations[test])
    if workers < 2 or not slow:
        return ids
    lengths = [(len(ids) + worker) // workers for worker in range(workers)]
    shares: list[list[str]] = [[] for _ in lengths]
    loads = [0.0] * workers
    for test in slow:
        lightest = min((n for n in range(workers) if len(shares[n]) < lengths[n]), key=loads.__getitem__)
        shares[lightest].append(test)
        loads[lightest] += durations[test]
    quick = (test for test in ids if durations.get(test, 0) < SLOW_SECONDS)
    for share, length in zip(shares, lengths, strict=True):
        share += islice(quick, length - len(share))
    return [test for share in shares for test in share]


def longest_groups_first(ids: list[str], durations: dict[str, float], group_of: Grouping) -> list[str]:
    """xdist goes by the number of tests, so a long class with few of them would start late and end alone."""
    seconds = seconds_by_group({test: durations.get(test, UNKNOWN_SECONDS) for test in ids}, group_of)
    return sorted(ids, key=lambda test: -seconds[group_of(test)])
