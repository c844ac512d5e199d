"""Real suites on a real GPU: the farm against hand-tuned xdist, and what bounds both."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.contest import ENVIRONMENTS, Contest, FarmSample
from benchmarks.measuring import BenchmarkError, Sample, run, say, time_call, typical
from benchmarks.table import Row, duration, faster

HAND_TUNED = {
    "cuda_core": ("-n16", "--dist", "worksteal"),
    "numba_cuda": ("-n16",),
    "cuda_bindings": ("-n8", "--dist", "worksteal"),
    "pathfinder": ("-n8", "--dist", "worksteal"),
}
"""The best that was found for 16 cores. numba_cuda's own arguments ask for loadscope."""
FIRST_RUN_TARGETS = {"cuda_core": 1.3}
LATER_RUN_TARGETS = {"cuda_core": 2.0, "numba_cuda": 1.5}
NIGHT_TARGET = 2
_CONTEXTS, _CONTEXTS_AT_ONCE = 24, 8
_MAKE_CONTEXT = """
import ctypes
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
"""


@dataclass(frozen=True)
class Trial:
    suites: Sequence[str]
    python: Path
    sources: Mapping[str, Path]
    rounds: int


def measure(trial: Trial, scratch: Path) -> Iterator[Row]:
    if os.geteuid() == 0:
        raise BenchmarkError("run this as an ordinary user: as root, GPU tests can change the GPU's settings")
    contest = Contest(trial.suites, trial.python, trial.sources, scratch)
    tuned: dict[str, list[Sample]] = defaultdict(list)
    first: dict[str, list[FarmSample]] = defaultdict(list)
    later: dict[str, list[FarmSample]] = defaultdict(list)
    nights = []
    for number in range(trial.rounds):
        say(f"Round {number + 1}")
        nights.append(contest.night())  # the first is cold, and makes the history and the caches
        for name in contest.suites:
            if name in FIRST_RUN_TARGETS:
                first[name].append(contest.first_run(name))
            tuned[name].append(contest.pytest(name, HAND_TUNED.get(name, ("-nauto",))))
            if name in LATER_RUN_TARGETS:
                later[name].append(contest.later_run(name))

    if contest.gpus:
        yield _context_row(contest.gpus[0], scratch)
    for samples, targets, when in (first, FIRST_RUN_TARGETS, "first run"), (later, LATER_RUN_TARGETS, "with history"):
        for name, own in samples.items():
            against = f"`pytest {' '.join(HAND_TUNED[name])}`"
            yield from _rows(targets[name], f"{name}, {when}", own, against, tuned[name])
    times = len(ENVIRONMENTS)
    in_turn = [
        Sample(times * sum(it.wall for it in one), times * sum(it.cpu for it in one))
        for one in zip(*tuned.values(), strict=True)
    ]
    yield from _rows(NIGHT_TARGET, f"A night of {times * len(tuned)} jobs", nights, "those jobs in turn", in_turn)
    tests, odd = sum(map(len, contest.outcomes.values())), len(contest.disagreements)
    yield Row("Outcomes of those runs", "each other", f"{tests} tests", f"{odd} differ", "", "0", not odd)


def _rows(target: float, what: str, own: list[FarmSample], against: str, other: list[Sample]) -> Iterator[Row]:
    time, cores = typical([it.time for it in own]), len(os.sched_getaffinity(0))
    yield faster(target, what, time, against, typical(other))
    slowest = duration(median(it.slowest_test for it in own))
    yield Row("Its limits", "", "", f"slowest test {slowest}", f"{duration(time.cpu / cores)} on each of {cores} cores")


def _context_row(gpu: str, scratch: Path) -> Row:
    """Processes that only create a context and exit. If more at once are no faster, the driver takes them in turn."""

    def make_context(_: int) -> str:
        return run([sys.executable, "-S", "-c", _MAKE_CONTEXT], scratch, {**os.environ, "CUDA_VISIBLE_DEVICES": gpu})

    def seconds_each(at_once: int, count: int) -> str:
        with ThreadPoolExecutor(at_once) as pool:
            return duration(time_call(lambda: list(pool.map(make_context, range(count)))).wall / count)

    measured = f"{seconds_each(_CONTEXTS_AT_ONCE, _CONTEXTS)} / {seconds_each(1, _CONTEXTS // 6)}"
    return Row(f"A process with a CUDA context, {_CONTEXTS_AT_ONCE} at once", "one at a time", measured, measured)
