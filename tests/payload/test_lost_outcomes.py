"""What pytest's last word on a test leaves out is kept, by a job and by the plugin's report."""

import os
import subprocess
import sys

import pytest

from orchestrator.ingest.reports import read_reports
from pytest_cuda_farm.journal import FORCED_PASS, failure_messages
from tests.support.payload import results, run_job, write_files

SUITE = {
    "pytest.ini": "[pytest]",
    "conftest.py": """
        import pytest

        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport(item, call):
            if item.name == "test_cleared": call.excinfo = None
            report = yield
            if "rewritten" in item.name: report.outcome = "passed"
            if item.name == "test_retried" and report.failed:
                item.ihook.pytest_runtest_call(item=item)
                report.outcome = "passed"
            return report

        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_call(item):
            outcome = yield
            if item.name == "test_swallowed": outcome.force_result(None)

        @pytest.hookimpl(hookwrapper=True)
        def pytest_pyfunc_call(pyfuncitem):
            outcome = yield
            if pyfuncitem.name == "test_swallowed_inside": outcome.force_result(True)
    """,
    "test_a.py": """
        import os, unittest, pytest

        def test_rewritten_failure(): raise KeyError("k")
        def test_rewritten_skip(): pytest.skip("no GPU")
        def test_rewritten_pass(): pass
        def test_cleared(): raise KeyError("k")
        def test_swallowed(): raise KeyError("k")
        def test_swallowed_inside(): raise KeyError("k")
        def test_retried(tries=[]):
            tries.append(1)
            assert len(tries) == 2

        @pytest.fixture
        def leaky():
            yield
            raise OSError("leak")
        def test_call_and_teardown(leaky): raise KeyError("k")
        def test_subtests(subtests):
            for key in "aab":
                with subtests.test(): raise KeyError(key)

        class TestOld(unittest.TestCase):
            def test_rewritten(self): raise KeyError("k")
            def test_widths(self):
                for width in (8, 16, 32):
                    with self.subTest(width=width):
                        if width == 16: self.skipTest("no halves")

        @pytest.fixture
        def fatal():
            yield
            os._exit(3)
        def test_dies(fatal): raise KeyError("k")
    """,
}


@pytest.fixture(scope="module", params=["job", "-n0", "-n1"])
def found(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lost")
    if request.param == "job":
        return results(run_job(folder, SUITE))
    write_files(folder, SUITE)
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", request.param, "--max-worker-restart=0", "--farm-report=report"]
    subprocess.run(command, cwd=folder, env=env, capture_output=True)
    return results(read_reports(folder / "report"))


def test_a_pass_that_a_hook_made_says_so(found):
    passes = {name: it.reason for name, it in found.items() if it.outcome == "passed"}
    failures = ("test_rewritten_failure", "test_cleared", "test_swallowed", "test_swallowed_inside")
    assert passes == {
        **dict.fromkeys((*failures, "TestOld::test_rewritten"), FORCED_PASS + "KeyError: 'k'"),
        "test_rewritten_skip": FORCED_PASS + "a skip: no GPU",
        **dict.fromkeys(("test_rewritten_pass", "test_retried", "TestOld::test_widths")),
    }


def test_each_different_failure_keeps_its_message(found):
    assert failure_messages(found["test_call_and_teardown"].reason) == ["KeyError: 'k'", "OSError: leak"]
    assert failure_messages(found["test_subtests"].reason) == ["KeyError: 'a'", "KeyError: 'b'"]


def test_subtests_are_counted(found):
    subtests = found["TestOld::test_widths"].work.subtests
    assert (subtests.ran, subtests.skipped, [skip.reason for skip in subtests.skips]) == (2, 1, ["no halves"])


def test_a_failure_outlives_its_process(found, request):
    result = found["test_dies"]
    assert failure_messages(result.reason)[0] == "KeyError: 'k'"
    assert "raise KeyError" in result.traceback
    # Without xdist, nothing is left of pytest to tell of the crash.
    assert result.outcome == ("failed" if "-n0" in request.node.name else "crashed")


def test_a_failure_outlives_a_hook_or_teardown_that_ends_the_process(tmp_path):
    conftest = """
        import os, pytest
        def pytest_runtest_makereport(item, call):
            if call.excinfo and item.name == "test_killed": os._exit(1)
            if call.excinfo and item.name == "test_exited": pytest.exit("bye")
    """
    source = """
        import os, pytest
        def test_killed(): raise KeyError("k")
        def test_exited(): raise KeyError("k")
        def test_teardown(request): request.addfinalizer(lambda: pytest.exit("bye")); raise KeyError("k")
        @pytest.mark.xfail
        def test_expected(request): request.addfinalizer(lambda: os._exit(1)); raise KeyError("k")
    """
    found = results(run_job(tmp_path, {"conftest.py": conftest, "test_a.py": source}))
    assert {result.outcome for result in found.values()} == {"crashed"}
    assert {name: failure_messages(result.reason) for name, result in found.items()} == {
        "test_killed": ["KeyError: 'k'", "The process exited with status 1 during call"],
        "test_exited": ["KeyError: 'k'", "The test ended pytest: Exit: bye"],
        "test_teardown": ["KeyError: 'k'", "The test ended pytest: Exit: bye"],
        "test_expected": ["The process exited with status 1 during teardown"],
    }
