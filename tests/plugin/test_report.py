"""The plugin in a user's own pytest, and the import of its report."""

import subprocess
import sys

import pytest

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


def run_pytest(farm, *words, **variables):
    farm.write("test_a.py", TESTS)
    farm.write("test_b.py", "import pytest; pytest.importorskip('no_such_module')")
    command = [sys.executable, "-m", "pytest", "-k", "not unwanted", *words]
    return subprocess.run(command, cwd=farm.folder, env=farm.variables | variables, capture_output=True, text=True)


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
    assert run_pytest(farm, "test_a.py::test_passes").returncode == 0
    assert not list(farm.folder.rglob("*.jsonl"))


@pytest.mark.parametrize("how", ["variable", "conftest", "no-autoload"])
def test_naming_it_turns_it_on(farm, how):
    words = ["-p", "pytest_cuda_farm"] if how == "no-autoload" else []
    variables = {
        "variable": {"PYTEST_PLUGINS": "pytest_cuda_farm"},
        "no-autoload": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    }
    if how == "conftest":
        farm.write("conftest.py", "pytest_plugins = ['pytest_cuda_farm']")
    run_pytest(farm, *words, "test_a.py::test_passes", **variables.get(how, {}))
    (result,) = read_reports(farm.folder / "farm-report.jsonl").account.results
    assert (result.id, result.outcome) == ("test_a.py::test_passes", "passed")


def test_the_probe_leaves_the_test_process_alone(farm):
    source = """
        import os, sys, pytest
        def test_alone():
            assert not {"pynvml", "cuda.pathfinder"} & sys.modules.keys()
            pytest.raises(ChildProcessError, os.waitpid, -1, os.WNOHANG)
    """
    farm.write("test_c.py", source)
    assert run_pytest(farm, "--farm-report=out/report", "test_c.py").returncode == 0
    assert {"pytest", "cuda-pathfinder"} <= read_reports(farm.folder / "out").facts["packages"].keys()
    farm.write("out/facts.json", '{"os": "windows"}')
    assert read_reports(farm.folder / "out").facts == {"os": "windows"}


@pytest.mark.parametrize("option", ["--farm-report=test_a.py/report", "--farm-source=elsewhere"])
def test_a_bad_path_is_a_usage_error(farm, option):
    done = run_pytest(farm, "--farm-report=report", option)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert option.partition("=")[0] + ": " in done.stderr
