"""Decide which workers import which test files, so that none pays for the imports of the whole suite."""

from __future__ import annotations

from collections import defaultdict
from math import ceil

from .ids import file_of

LEAST_SECONDS = 0.002
"""What pytest itself spends on a test, which durations don't show in full."""
_PIECES_PER_WORKER = 4
"""Smaller pieces leave more ways to even out the load, and cost more imports."""


def files_left_to_others(durations: dict[str, float], workers: int) -> list[set[str]]:
    """For each worker, the files that it passes over. A file without history is in no set, and none is in all."""
    seconds: dict[str, list[float]] = defaultdict(list)
    for test, duration in durations.items():
        seconds[file_of(test)].append(max(duration, LEAST_SECONDS))
    largest_piece = sum(map(sum, seconds.values())) / workers / _PIECES_PER_WORKER
    loads = [0.0] * workers
    passed_over = [set(seconds) for _ in loads]
    for file, taken in sorted(seconds.items(), key=lambda entry: -sum(entry[1])):
        pieces = min(ceil(sum(taken) / largest_piece), len(taken), workers)
        for worker in sorted(range(workers), key=loads.__getitem__)[:pieces]:
            loads[worker] += sum(taken) / pieces
            passed_over[worker].remove(file)
    return passed_over
