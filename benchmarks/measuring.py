"""Times commands and calls, taking the sides of a comparison in turns."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

FARM = Path(sys.executable).with_name("farm")
Command = Sequence[str | Path]


class BenchmarkError(Exception):
    """A side didn't do its work, so its time would mean nothing."""


class Sample(NamedTuple):
    wall: float
    cpu: float
    """With that of every descendant that was waited for."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def time_call(call: Callable[[], object]) -> Sample:
    wall, cpu = time.perf_counter(), _cpu_seconds()
    call()
    return Sample(time.perf_counter() - wall, _cpu_seconds() - cpu)


def run(command: Command, folder: Path, variables: Mapping[str, str], exits: Collection[int] = (0,)) -> str:
    """Returns its standard output."""
    done = subprocess.run(
        command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode not in exits:
        words = " ".join(map(str, command))
        raise BenchmarkError(f"`{words}` exited {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def time_command(command: Command, folder: Path, variables: Mapping[str, str], exits: Collection[int] = (0,)) -> Sample:
    return time_call(lambda: run(command, folder, variables, exits))


def farm_variables(home: Path) -> dict[str, str]:
    """The cache is the home's own. Bytecode is written, as an installer would have done."""
    return {**os.environ, "FARM_HOME": str(home), "FARM_CACHE": "", "PYTHONDONTWRITEBYTECODE": ""}


def in_turns(sides: Sequence[Callable[[], Sample]], rounds: int, *, warm_up: bool = True) -> list[Sample]:
    """Each side's median, after one round that warms the caches. The order alternates, so that drift hits all alike."""
    samples: list[list[Sample]] = [[] for _ in sides]
    for number in range(rounds + warm_up):
        for side, taken in list(zip(sides, samples, strict=True))[:: -1 if number % 2 else 1]:
            taken.append(side())
    return [typical(taken[warm_up:]) for taken in samples]


def typical(samples: Sequence[Sample]) -> Sample:
    return Sample(median(sample.wall for sample in samples), median(sample.cpu for sample in samples))


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
