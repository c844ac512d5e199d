"""What the farm adds to a command: `--help`, a run of many empty tests, and the recording of work."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measuring import FARM, Sample, farm_variables, in_turns, time_command
from benchmarks.suites import WORKERS, pytest_of, write_asserting_suite, write_empty_suite
from benchmarks.table import Row, at_most

PYTEST_ARGUMENTS = ("tests", f"-n{WORKERS}", "--json-report")


def measure_help(bench: Bench) -> Iterator[Row]:
    folder = bench.folder("help")
    commands = [str(FARM), "--help"], [sys.executable, "-c", "import typer"]
    sides = [partial(time_command, command, folder, farm_variables(folder)) for command in commands]
    farm, typer = in_turns(sides, bench.rounds * 4)
    yield at_most(2, "`farm --help`", farm, '`python -c "import typer"`', typer)


def measure_empty(bench: Bench) -> Iterator[Row]:
    folder, tests = bench.folder("empty"), bench.sized(4000)
    write_empty_suite(folder, tests)
    python = Path(sys.executable)
    farm = partial(_farm_run, folder, "--python", str(python), "--env", "bench")
    sides = [farm, partial(_fresh_pytest, folder, python), partial(time_pytest, folder, python)]
    own, fresh, used = in_turns(sides, bench.rounds * 3)
    what = f"A whole `farm run` of {tests:,} empty tests"
    yield at_most(1.25, what, own, "pytest, xdist and a JSON report, in a fresh checkout", fresh)
    yield at_most(1.25, "The same", own, "that pytest with its rewritten tests cached", used)


def measure_work(bench: Bench) -> Iterator[Row]:
    folder, tests = bench.folder("work"), bench.sized(2000)
    write_asserting_suite(folder, tests)
    command = [*pytest_of(sys.executable), "tests", "--farm-report=../report.jsonl"]

    def side(switch: str, fresh: bool) -> Sample:
        if fresh:
            shutil.rmtree(folder / "source" / "tests" / "__pycache__", ignore_errors=True)
        return time_command(command, folder / "source", farm_variables(folder) | {"FARM_WORK": switch})

    for fresh, what in (True, f"Recording the work of {tests:,} tests of ten asserts"), (False, "The same, cached"):
        on, off = in_turns([partial(side, switch, fresh) for switch in ("on", "off")], bench.rounds)
        yield at_most(1.15, what, on, "the plugin with `FARM_WORK=off`", off)


def _farm_run(folder: Path, *choices: str) -> Sample:
    return time_command([FARM, "run", "--suite", "suite.toml", *choices], folder, farm_variables(folder / "farm"))


def time_pytest(folder: Path, python: Path) -> Sample:
    command = [*pytest_of(python), *PYTEST_ARGUMENTS, "--json-report-file=../report.json"]
    return time_command(command, folder / "source", farm_variables(folder))


def _fresh_pytest(folder: Path, python: Path) -> Sample:
    with tempfile.TemporaryDirectory(dir=folder) as fresh:
        shutil.copytree(folder / "source", Path(fresh, "source"), ignore=shutil.ignore_patterns("__pycache__"))
        return time_pytest(Path(fresh), python)
