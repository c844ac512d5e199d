"""Reports and jobs of pytest-run-parallel, which has words of its own and counts a failure as an error."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.payload import outcomes, run_job
from tests.support.reports import results_of, run_pytest

TESTS = """
    import pytest

    @pytest.fixture
    def late():
        yield
        raise OSError("in teardown")

    def test_ok(): print("output", end="")
    def test_bad(): raise ValueError("in threads")
    def test_both(late): raise ValueError("in the call")
    def test_late(late): pass
    def test_skip(): pytest.skip("no GPU")
    @pytest.mark.thread_unsafe(reason="it FAILED (once)")
    def test_alone(): pass
    @pytest.mark.parametrize("text", ["PARALLEL PASSED"])
    def test_bad_alone(text, monkeypatch): raise ValueError("alone")
"""
EXPECTED = {
    "test_ok": ("passed", None),
    "test_bad": ("failed", "ValueError: in threads"),
    "test_both": ("failed", "ValueError: in the call"),
    "test_late": ("error", "OSError: in teardown"),
    "test_skip": ("skipped", "no GPU"),
    "test_alone": ("passed", None),
    "test_bad_alone[PARALLEL PASSED]": ("failed", "ValueError: alone"),
}
OPTIONS = ["-p", "pytest_run_parallel.plugin", "--parallel-threads=2"]


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    """Kept out of the farm's own environment, where every pytest would load it."""
    folder = tmp_path_factory.mktemp("plugin")
    words = ["pip", "install", "-q", "--no-deps", "--python", sys.executable, "--target", folder]
    subprocess.run([find_uv_bin(), *words, "pytest-run-parallel"], check=True)
    return str(folder)


@pytest.mark.parametrize("args", [["-rA"], ["-rfEs", "-s", "--tb=short"], ["-rA", "-n1"]], ids=" ".join)
def test_every_format_reads_alike(tmp_path, plugin, args):
    run_pytest(tmp_path, {"test_a.py": TESTS}, "-v", "-o", f"pythonpath={plugin}", *OPTIONS, *args)
    assert "-n1" in args or "PARALLEL FAILED" in (tmp_path / "report.log").read_text()
    for name in ("report.log", "report.json", "report.xml"):
        found = results_of(tmp_path / name)
        assert {test.partition("::")[2]: (it.outcome, it.reason) for test, it in found.items()} == EXPECTED, name
        assert "in the call" in found["test_a.py::test_both"].traceback


def test_a_job_has_the_same_outcomes(tmp_path, plugin):
    journal = run_job(tmp_path, {"test_a.py": TESTS}, pythonpath=[plugin], args=["--parallel-threads=2"])
    assert outcomes(journal) == {test: outcome for test, (outcome, _) in EXPECTED.items()}
