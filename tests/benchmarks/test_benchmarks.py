import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.long
def test_a_tiny_run_prints_one_table():
    command = [sys.executable, "-m", "benchmarks", "history", "sweep", "--scale", "0.001", "--rounds", "1"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    rows = [line.split(" | ") for line in done.stdout.splitlines()]
    assert {len(row) for row in rows} == {7}
    assert sum("pages, `/" in row[0] for row in rows) == 1
    assert "`/grid/runs` (an old branch)" in done.stderr
    # Simulated, so not a timing: no schedule beats its bound.
    sweeps = [float(row[3][:-1]) for row in rows if "sweep" in row[0]]
    assert len(sweeps) == 3
    assert all(1 <= ratio < 1.1 for ratio in sweeps)
