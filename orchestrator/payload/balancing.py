"""Order tests so that xdist's work stealing starts every worker on an equal share of the slow ones."""

from __future__ import annotations

from itertools import islice

SLOW_SECONDS = 0.5
"""Quicker tests keep their place beside their neighbours, whose fixtures they share."""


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
