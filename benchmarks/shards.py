"""One suite over 2 and 4 declared GPUs against one. Its tests only sleep, for as long as real ones took."""

import json
import os
import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.declared import declared_farm
from benchmarks.measuring import FARM, BenchmarkError, Sample, farm_variables, in_turns, run, say, time_command
from benchmarks.table import Row, duration, faster
from orchestrator.ingest.reports import read_reports
from pytest_cuda_farm.nodeids import file_of

COUNTS = (1, 2, 4)
WORKERS = 2
"""For each GPU. Few, so that a small machine can start those of all shards at once."""
_MODULE = """\
import time
import pytest

SECONDS = {seconds}

@pytest.mark.parametrize("number", range(len(SECONDS)))
def test_sleeps(number):
    time.sleep(SECONDS[number])
"""
_SUITE = f"""\
name = "replay"
[source]
path = "replay"
[pytest]
workers = {WORKERS}
split_collection = true
"""


def measure(bench: Bench) -> Iterator[Row]:
    folder = bench.folder("shards")
    files = _of_report(bench.durations) if bench.durations else _made_up(bench.sized(3700))
    (folder / "replay").mkdir()
    for number, seconds in enumerate(files):
        (folder / "replay" / f"test_{number}.py").write_text(_MODULE.format(seconds=seconds), encoding="utf-8")
    (folder / "replay.toml").write_text(_SUITE, encoding="utf-8")
    every = [taken for seconds in files for taken in seconds]
    program, variables = declared_farm(folder, max(COUNTS), max(COUNTS) * WORKERS), farm_variables(folder / "home")

    def side(count: int) -> Sample:
        choices = ["--suite", "replay.toml", "--python", sys.executable, "--env", "bench", "--shards", str(count)]
        sample = time_command([program, "run", *choices], folder, variables)
        [job] = json.loads(run([FARM, "show", "--json"], folder, variables))["jobs"]
        if job["counts"] != {"passed": len(every)}:
            raise BenchmarkError(f"--shards {count} gave {job['counts']} for {len(every)} tests")
        say(f"--shards {count}: {sample.wall:.1f} s, at a load average of {os.getloadavg()[0]:.1f}")
        return sample

    side(max(COUNTS))
    one, *several = in_turns([partial(side, count) for count in COUNTS], bench.rounds, warm_up=False)
    for count, sample in zip(COUNTS[1:], several, strict=True):
        floor = max(sum(every) / count / WORKERS, *every)
        what = (
            f"{len(every):,} sleeping tests over {count} declared GPUs, which need {duration(floor)} without start-up"
        )
        yield faster(0.8 * count, what, sample, "one", one)


def _of_report(report: Path) -> list[list[float]]:
    files: dict[str, list[float]] = defaultdict(list)
    for result in read_reports(report).account.results:
        files[file_of(result.id)].append(round(result.duration, 4))
    if not files:
        raise BenchmarkError(f"--durations {report}: the report has no tests")
    return list(files.values())


def _made_up(tests: int) -> list[list[float]]:
    """Shaped like cuda_core: one test in thirty takes seconds, and those lie together in a few files."""
    draw = random.Random(0)
    slow = [round(draw.triangular(0.5, 8, 1), 2) for _ in range(tests // 30)]
    every = [*slow, *(round(draw.expovariate(100), 4) for _ in range(tests - len(slow)))]
    return [every[start : start + 60] for start in range(0, tests, 60)]
