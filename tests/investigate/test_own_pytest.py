"""The plugin in a user's own pytest, and the import of its report."""

import subprocess
import sys

from orchestrator.ingest.reports import read_reports

TESTS = """
    import os, unittest, pytest

    def test_passes(): pass
    def test_unwanted(): pass
    def test_fails(): assert 0
    @pytest.mark.xfail(reason="known")
    def test_known(): raise KeyError("k")
    def test_swallows():
        try: os.nothing
        except Exception: pytest.skip("no feature")
    class TestOld(unittest.TestCase):
        def test_swallows(self):
            try: int("x")
            except ValueError: self.skipTest("no number")
    def test_dies(): os._exit(1)
"""


def run_pytest(farm, *words):
    farm.write("test_a.py", TESTS)
    farm.write("test_b.py", "import pytest; pytest.importorskip('no_such_module')")
    command = [sys.executable, "-m", "pytest", "-k", "not unwanted", *words]
    return subprocess.run(command, cwd=farm.folder, env=farm.variables, capture_output=True, text=True)


def test_its_report_is_imported_with_causes(farm):
    run_pytest(farm, "-p", "pytest_cuda_farm", "--farm-report=out/report.jsonl", "-n", "1")
    farm.command("import", "out", "--suite", "mine", "--env", "ci")
    job = farm.only_job()
    assert job["status"] == "complete"
    assert {t["id"].split("::", 1)[-1]: (t["outcome"], t["cause"] and t["cause"]["type"]) for t in job["tests"]} == {
        "test_passes": ("passed", None),
        "test_unwanted": ("deselected", None),
        "test_fails": ("failed", "AssertionError"),
        "test_known": ("xfailed", "KeyError"),
        "test_swallows": ("skipped", "AttributeError"),
        "TestOld::test_swallows": ("skipped", "ValueError"),
        "test_dies": ("crashed", None),
        "test_b.py": ("skipped", None),
    }
    assert "was imported" in farm.command("explain", "test_a.py::test_swallows", expect=2).stderr


def test_a_pytest_that_dies_leaves_an_incomplete_report(farm):
    run_pytest(farm, "-p", "pytest_cuda_farm")
    account = read_reports(farm.folder / "farm-report.jsonl").account
    results = {result.id: result for result in account.results}
    assert account.problems
    assert results["test_a.py::test_dies"].outcome == "not-run"
    assert results["test_a.py::test_swallows"].cause.location == "test_a.py:9"


def test_it_is_off_unless_asked_for(farm):
    assert "unrecognized arguments" in run_pytest(farm, "--farm-report=report.jsonl").stderr
