"""`python -m benchmarks [NAME...]`: measures, and prints one table."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import cached, commands, comparing, gpu, history, images, importing, shards, sweep
from benchmarks.bench import Bench
from benchmarks.measuring import BenchmarkError, say
from benchmarks.table import Row, markdown
from orchestrator.model.errors import FarmError

GPU = "gpu"
BENCHMARKS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "empty": commands.measure_empty,
    "work": commands.measure_work,
    "cached": cached.measure,
    "import": importing.measure,
    "history": history.measure,
    "compare": comparing.measure,
    "help": commands.measure_help,
    "sweep": sweep.measure,
    "shards": shards.measure,
    "images": images.measure,
}
ONLY_WHEN_NAMED = ("shards", "images", GPU)


def main() -> None:
    given = _arguments()
    rows = []
    try:
        with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
            for row in _measure(given, Bench(Path(scratch), given.rounds, given.scale, given.durations)):
                say(f"{row.what}: {row.result}")
                rows.append(row)
    except (BenchmarkError, FarmError) as error:
        sys.exit(f"benchmarks: {error}")
    print(markdown(rows))


def _measure(given: argparse.Namespace, bench: Bench) -> Iterator[Row]:
    for name in dict.fromkeys(given.names or [name for name in BENCHMARKS if name not in ONLY_WHEN_NAMED]):
        if name == GPU:
            python = Path(os.path.abspath(given.python))
            trial = gpu.Trial(given.suite, python, given.source, given.rounds, given.serial_rounds, given.history)
            yield from gpu.measure(trial, bench.folder(GPU))
        else:
            yield from BENCHMARKS[name](bench)


def _arguments() -> argparse.Namespace:
    names = ", ".join([*BENCHMARKS, GPU])
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    default = f"all but {', '.join(ONLY_WHEN_NAMED)}"
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{names}; default: {default}")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5; quick rows take more")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of tests and results")
    parser.add_argument("--durations", type=Path, metavar="REPORT", help="for shards: replay the times of this report")
    group = parser.add_argument_group(GPU)
    group.add_argument("--python", type=shutil.which, help="an interpreter that holds what the suite needs")
    group.add_argument("--source", type=Path, help="a checkout with the suite's tests")
    group.add_argument("--suite", default="cuda_core", help="default: cuda_core")
    group.add_argument("--serial-rounds", type=int, default=1, help="default: 1")
    group.add_argument("--history", type=int, default=4, help="runs of the farm before the measured ones; default: 4")
    given = parser.parse_args()
    if unknown := set(given.names) - {*BENCHMARKS, GPU}:
        parser.error(f"no benchmark {min(unknown)}; choose from {names}")
    if min(given.rounds, given.history, given.scale) <= 0:
        parser.error("--rounds, --history and --scale must be above 0")
    if GPU in given.names and not (given.python and given.source):
        parser.error(f"{GPU} needs --source, and --python with an interpreter that exists")
    return given


if __name__ == "__main__":
    main()
