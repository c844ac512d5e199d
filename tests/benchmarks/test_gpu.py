import os
from pathlib import Path

import pytest

from benchmarks import gpu
from benchmarks.measuring import BenchmarkError
from tests.support.interpreter import PYTHON

TESTS = """
import os, pathlib

def test_in_a_job(): assert 'FARM_ROUND' in os.environ

def test_new_home():
    cache = pathlib.Path.home() / "cache"
    assert not cache.exists()
    cache.touch()
"""


def measure(farm):
    farm.write_suite(TESTS)
    trial = gpu.Trial([str(farm.folder / "sample.toml")], Path(PYTHON), {}, 1)
    (farm.folder / "scratch").mkdir()
    return list(gpu.measure(trial, farm.folder / "scratch"))


def test_root_is_refused(farm, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(BenchmarkError, match="ordinary user"):
        measure(farm)


@pytest.mark.long
def test_every_side_runs_and_an_odd_outcome_is_counted(farm, monkeypatch, capsys):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    for name, value in {"HAND_TUNED": ("-n1",), "FIRST_RUN_TARGETS": 1, "LATER_RUN_TARGETS": 1}.items():
        monkeypatch.setattr(gpu, name, {"sample": value})
    *rows, outcomes = measure(farm)
    assert [row.what for row in rows[::2]] == ["sample, first run", "sample, with history", "A night of 2 jobs"]
    assert (outcomes.measured, outcomes.result, outcomes.met) == ("2 tests", "1 differ", False)
    said = capsys.readouterr().err.splitlines()
    [odd] = [number for number, line in enumerate(said) if "test_in_a_job" in line]
    assert said[odd - 1].startswith("pytest -n1")
