import os
from pathlib import Path

import pytest

from benchmarks import gpu
from benchmarks.measuring import BenchmarkError
from tests.support.interpreter import PYTHON

TESTS = """
import pathlib

def test_steady(): pass

def test_cold():
    cache = pathlib.Path.home() / "cache"
    assert not cache.exists()
    cache.touch()
"""


def measure(farm):
    farm.write_suite(TESTS)
    trial = gpu.Trial(str(farm.folder / "sample.toml"), Path(PYTHON), farm.folder / "sample", 1, 1, 1)
    (farm.folder / "scratch").mkdir()
    return list(gpu.measure(trial, farm.folder / "scratch"))


def test_root_is_refused(farm, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(BenchmarkError, match="ordinary user"):
        measure(farm)


@pytest.mark.long
def test_only_the_run_that_keeps_its_caches_finds_any_and_its_odd_outcome_is_counted(farm, monkeypatch, capsys):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(gpu, "HAND_TUNED", ("-n1",))
    *_, outcomes = measure(farm)
    assert (outcomes.measured, outcomes.result, outcomes.met) == ("2 tests", "1 differ", False)
    *_, run, odd = said = capsys.readouterr().err.splitlines()
    assert run.startswith("xdist, caches kept")
    assert [line for line in said if "test_cold" in line] == [odd]
