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
            trial = gpu.Trial(given.suite or list(gpu.HAND_TUNED), python, dict(given.source), given.rounds)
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
    group.add_argument("--python", type=shutil.which, help="an interpreter that holds what the suites need")
    group.add_argument("--source", type=_source, action="append", default=[], metavar="SUITE=PATH", help="a checkout")
    group.add_argument("--suite", action="append", help=f"default: {', '.join(gpu.HAND_TUNED)}")
    given = parser.parse_args()
    if unknown := set(given.names) - {*BENCHMARKS, GPU}:
        parser.error(f"no benchmark {min(unknown)}; choose from {names}")
    if min(given.rounds, given.scale) <= 0:
        parser.error("--rounds and --scale must be above 0")
    if GPU in given.names and not given.python:
        parser.error(f"{GPU} needs --python with an interpreter that exists")
    return given


def _source(text: str) -> tuple[str, Path]:
    suite, _, path = text.partition("=")
    if not (path and Path(path).is_dir()):
        raise argparse.ArgumentTypeError(f"{text}: give SUITE=PATH, with the root of a checkout")
    return suite, Path(path)


if __name__ == "__main__":
    main()
