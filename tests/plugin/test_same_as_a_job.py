"""One suite gives the same results through a job and through the plugin's report."""

import os
import subprocess
import sys

import pytest

from orchestrator.ingest.reports import read_reports
from orchestrator.model.results import Result
from pytest_cuda_farm.journal import ResultRecord
from tests.support.payload import run_job, write_files

GATED = "from helper import need\nneed()"
SUITE = {
    ".git/HEAD": "",
    "lib/pytest.ini": "[pytest]",
    "lib/conftest.py": """
        def pytest_collection_modifyitems(items):
            items[:] = [item for item in items if item.name != "test_dropped"]
    """,
    "lib/helper.py": "import pytest\ndef need(): pytest.importorskip('no_such_module')",
    "lib/test_gated.py": GATED,
    "lib/test_gated_alike.py": GATED,
    "lib/test_a.py": """
        import os, tempfile, unittest, pytest

        @pytest.mark.parametrize("path", [__file__, pytest.__file__, os.path.join(tempfile.gettempdir(), "x")])
        def test_path(path): pass

        tries = []
        @pytest.mark.flaky(reruns=2)
        def test_rerun():
            tries.append(1)
            assert len(tries) == 2

        def test_subtests(subtests):
            with subtests.test(n=1): pytest.skip("one")
            with subtests.test(n=2): raise KeyError("two")

        @pytest.fixture
        def leaky():
            yield
            raise OSError("at teardown")
        def test_teardown(leaky): pass

        def test_swallows():
            try: raise ValueError("half of \\ud800 a character")
            except ValueError: pytest.skip(f"no {__file__}.ptx")

        @pytest.mark.xfail(reason="known")
        def test_known(): raise KeyError("k")
        def test_unwanted(): pass
        def test_dropped(): pass

        class TestOld(unittest.TestCase):
            def test_subtests(self):
                with self.subTest(n=1): self.skipTest("one")
            @unittest.expectedFailure
            def test_expected(self): int("x")
    """,
}
ARGS = ["-k", "not unwanted"]


def comparable(results):
    """A traceback holds memory addresses and the worker's name."""
    return {result.id: result._replace(duration=0, traceback=bool(result.traceback)) for result in results}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return run_job(
        tmp_path_factory.mktemp("job"), SUITE, subdir="lib", python=sys.executable, args=[*ARGS, "--farm-report=unused"]
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_results_and_facts_are_the_same(tmp_path, job, workers):
    write_files(tmp_path, SUITE)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "CUDA_"))}
    command = [sys.executable, "-m", "pytest", *ARGS, f"-n{workers}", "--farm-report=report"]
    subprocess.run(command, cwd=tmp_path / "lib", env=env, capture_output=True)
    imported = read_reports(tmp_path / "lib" / "report")

    results = comparable(imported.account.results)
    assert results == comparable(job.account.results)
    assert imported.account.problems == job.account.problems == []
    assert imported.facts == job.facts
    assert results["test_a.py::test_path[{source}/lib/test_a.py]"].outcome == "passed"
    assert results["test_a.py::test_rerun"].reason.startswith("Passed on try 2")
    assert results["test_a.py::test_subtests"].outcome == "failed"
    assert results["test_a.py::test_dropped"].outcome == "deselected"
    assert "no_such_module" in results["test_gated_alike.py"].reason


def test_a_record_has_the_fields_of_a_result():
    assert tuple(vars(ResultRecord("id", "passed"))) == Result._fields
