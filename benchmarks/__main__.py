"""`python -m benchmarks [NAME...]`: measures, and prints one table."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import gpu
from benchmarks.measuring import BenchmarkError
from benchmarks.table import markdown
from orchestrator.model.errors import FarmError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("name", choices=["gpu"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--python", required=True, help="an interpreter that holds what the suite needs")
    parser.add_argument("--source", required=True, type=Path, help="a checkout with the suite's tests")
    parser.add_argument("--suite", default="cuda_core")
    parser.add_argument("--serial-rounds", type=int, default=1)
    parser.add_argument("--history", type=int, default=1, help="runs of the farm before the measured ones")
    given = parser.parse_args()
    python = Path(os.path.abspath(given.python))
    trial = gpu.Trial(given.suite, python, given.source, given.rounds, given.serial_rounds, max(1, given.history))
    try:
        with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
            print(markdown(gpu.measure(trial, Path(scratch))))
    except (BenchmarkError, FarmError) as error:
        sys.exit(f"benchmarks: {error}")


if __name__ == "__main__":
    main()
