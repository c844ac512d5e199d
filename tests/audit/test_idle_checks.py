"""The checks that ran in no test of any environment."""

import subprocess
import sys

from orchestrator.ingest.reports import read_reports
from orchestrator.service.comparisons import coverage_of
from orchestrator.service.views.coverage import CoverageQuery, coverage_view

SOURCE = """
import multiprocessing, os, pytest

class Leaks:
    def __enter__(self):
        multiprocessing.get_context("fork").Process(target=in_child).start()
    def __exit__(self, kind, *_):
        if kind is not None:
            assert kind == "leak"

def in_child():
    assert "child" in "children"

@pytest.fixture(scope="module")
def wide():
    assert "wide".islower()

def test_leaks(wide):
    with Leaks():
        if os.environ["SIDE"] == "a":
            assert os.sep
        elif os.environ["SIDE"] == "b":
            assert os.name
        else:
            assert False

def for_skipped():
    assert os.curdir

@pytest.mark.skip
def test_skipped():
    for_skipped()
"""


def test_checks_that_ran_nowhere_are_listed_by_cause(nights, tmp_path):
    (tmp_path / "test_a.py").write_text(SOURCE)
    (tmp_path / "conftest.py").write_text("def unused(it):\n    assert it\n")
    run = nights.add({"x": "passed"}, env="unrecorded")
    assert coverage_of(nights.farm, run).suites[0].checks is None
    for side in "ab":
        command = [sys.executable, "-m", "pytest", f"--farm-report={side}.jsonl", "test_a.py"]
        subprocess.run(command, cwd=tmp_path, env={"SIDE": side}, capture_output=True)
        account = read_reports(tmp_path / f"{side}.jsonl").account
        nights.add_job(run, {it.id: it for it in account.results}, env=side, outlines=account.outlines)
    checks = coverage_of(nights.farm, run).suites[0].checks
    assert checks.total == 7
    assert [(it.kind, it.function, it.why) for it in checks.idle] == [
        ("bypassed", "Leaks.__exit__", "`if kind is not None` was false at test_a.py:8"),
        ("unknown", "in_child", None),
        ("uncalled", "unused", None),
        ("not-passed", "for_skipped", None),
    ]
    assert coverage_view(nights.farm, CoverageQuery(kind="bypassed")).checks == checks.idle[:1]
