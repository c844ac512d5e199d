"""Small suites with every kind of outcome, and real pytest's reports of them in each format."""

import os
import subprocess
import sys
import textwrap

import pytest

from orchestrator.ingest.reports import read_reports
from orchestrator.model.errors import BadInput

FORMATS = ["report.json", "report.xml", "report.log"]

MIXED = {
    "tests/test_mixed.py": r"""
        import unittest, pytest

        @pytest.fixture
        def bad_setup(): raise OSError("no device")

        @pytest.fixture
        def bad_teardown():
            yield
            raise OSError("leak")

        def test_pass(): print("noise", end="")
        def test_prints_lines(): print("one\nPASSED all checks\ntwo")
        def test_fail(): raise ValueError("bad - value")
        def test_assert(): assert 1 == 2
        def test_setup(bad_setup): pass
        def test_teardown(bad_teardown): pass
        def test_both(bad_teardown): raise KeyError("k")
        def test_skip(): pytest.skip("needs 2 GPUs (or more)")
        def test_skip_lines(): pytest.skip("first line\nsecond 'line'")

        @pytest.mark.skipif(True, reason="a long reason <&> that no terminal of eighty columns has the room for, ever")
        def test_skip_long(): pass

        @pytest.mark.xfail(reason="known bug")
        def test_xfail(): raise KeyError("k")
        def test_xfail_call(): pytest.xfail("not yet")

        @pytest.mark.xfail(reason="stale")
        def test_xpass(): pass

        @pytest.mark.xfail(reason="stale", strict=True)
        def test_strict(): pass

        tries = []
        @pytest.mark.flaky(reruns=2)
        def test_rerun():
            tries.append(1)
            assert len(tries) > 1

        @pytest.mark.flaky(reruns=1)
        def test_rerun_fails(): raise ValueError("always")

        @pytest.mark.parametrize("text", ["a b", "x::y", "[z] - w", "c\\d.e", "] PASSED [", "é"])
        def test_ids(text): pass

        @pytest.mark.parametrize("text", ["p - q", "r.s::t"])
        def test_ids_fail(text): raise ValueError(text)

        @pytest.mark.parametrize("text", ["<Stream at 0x7f989fec6fc0>", "<Stream at 0x7f989fec6aa0>", "0xDEADBEEF"])
        def test_address(text): pass

        class TestOuter:
            class TestInner:
                def test_nested(self): pass

        class TestParts(unittest.TestCase):
            def test_one_fails(self):
                for n in range(3):
                    with self.subTest(n=n):
                        self.assertNotEqual(n, 1)

            def test_all_pass(self):
                with self.subTest("part"):
                    pass

            def test_one_skips(self):
                for n in range(2):
                    with self.subTest(n=n):
                        if n == 0:
                            self.skipTest("this part only")

            @unittest.skip("not here")
            def test_skip(self): pass
    """,
    "tests/base.py": "class Base:\n    def test_inherited(self): pass",
    "tests/test_child.py": "from base import Base\nclass TestChild(Base): pass",
    "tests/cuda-12.9/test_dotted.py": "def test_pass(): pass",
    "tests/test_broken.py": "import absent_package",
    "tests/test_skipped.py": "import pytest\npytest.skip('no display', allow_module_level=True)",
}


def run_pytest(folder, files, *args):
    """Leaves the three FORMATS of one run in the folder."""
    for name, source in {"pytest.ini": "[pytest]", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source), encoding="utf-8")
    plugins = ["-p", "xdist.plugin", "-p", "pytest_jsonreport.plugin", "-p", "pytest_rerunfailures"]
    reports = ["--json-report", "--json-report-file=report.json", "--junitxml=report.xml"]
    command = [sys.executable, "-m", "pytest", *plugins, *reports, "--continue-on-collection-errors", *args]
    env = {"PATH": os.environ["PATH"], "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUTF8": "1", "COLUMNS": "80"}
    with (folder / "report.log").open("wb") as log:
        subprocess.run(command, cwd=folder, env=env, stdout=log, stderr=subprocess.STDOUT, timeout=300, check=False)
    return folder


def results_of(path):
    return {result.id: result for result in read_reports(path).account.results}


def outcomes_of(path):
    return {test: result.outcome for test, result in results_of(path).items()}


def refusal(path):
    with pytest.raises(BadInput) as caught:
        read_reports(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert "\n" not in message
    return message
