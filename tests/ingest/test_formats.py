"""One run of real pytest reads the same in each format."""

import pytest

from orchestrator.ingest.reports import read_reports
from tests.support.reports import FORMATS, outcomes_of, results_of, run_pytest

LONG = "a long reason <&> that no terminal of eighty columns has the room for, ever"
IN_MIXED = {
    "test_pass": ("passed", None),
    "test_prints_lines": ("passed", None),
    "test_fail": ("failed", "ValueError: bad - value"),
    "test_assert": ("failed", "assert 1 == 2"),
    "test_setup": ("error", "OSError: no device"),
    "test_teardown": ("error", "OSError: leak"),
    "test_both": ("failed", "KeyError: 'k'"),
    "test_skip": ("skipped", "needs 2 GPUs (or more)"),
    "test_skip_lines": ("skipped", "first line\nsecond 'line'"),
    "test_skip_long": ("skipped", LONG),
    "test_xfail": ("xfailed", "known bug"),
    "test_xfail_call": ("xfailed", "not yet"),
    "test_xpass": ("xpassed", "stale"),
    "test_strict": ("failed", "[XPASS(strict)] stale"),
    "test_rerun": ("passed", None),
    "test_rerun_fails": ("failed", "ValueError: always"),
    **{f"test_ids[{p}]": ("passed", None) for p in ["a b", "x::y", "[z] - w", r"c\\d.e", "] PASSED [", r"\xe9"]},
    "test_ids_fail[p - q]": ("failed", "ValueError: p - q"),
    "test_ids_fail[r.s::t]": ("failed", "ValueError: r.s::t"),
    "test_address[<Stream at 0x...>]": ("passed", None),
    "test_address[<Stream at 0x...>]#2": ("passed", None),
    "test_address[0xDEADBEEF]": ("passed", None),
    "TestOuter::TestInner::test_nested": ("passed", None),
    "TestParts::test_one_fails": ("failed", "AssertionError: 1 == 1"),
    "TestParts::test_all_pass": ("passed", None),
    "TestParts::test_one_skips": ("passed", None),
    "TestParts::test_skip": ("skipped", "not here"),
}
ELSEWHERE = {
    "tests/test_child.py::TestChild::test_inherited": ("passed", None),
    "tests/cuda-12.9/test_dotted.py::test_pass": ("passed", None),
    "tests/test_broken.py": ("error", "ModuleNotFoundError: No module named 'absent_package'"),
    "tests/test_skipped.py": ("skipped", "no display"),
}
BLIND_SPOTS = {
    "report.json": {
        "test_xfail": ("xfailed", None),
        "test_xpass": ("xpassed", None),
        "TestParts::test_one_fails": ("failed", "a subtest failed"),
    },
    "report.xml": {"test_xpass": ("passed", None), "TestParts::test_one_skips": ("skipped", "this part only")},
    "report.log": {},
}


def expected(blind_spots):
    return {f"tests/test_mixed.py::{name}": value for name, value in (IN_MIXED | blind_spots).items()} | ELSEWHERE


@pytest.mark.parametrize("run", ["serial_run", "xdist_run"])
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_true_outcomes_and_reasons(request, run, name):
    account = read_reports(request.getfixturevalue(run) / name).account
    assert {r.id: (r.outcome, r.reason) for r in account.results} == expected(BLIND_SPOTS[name])
    assert {r.id for r in account.results if r.collector} == {"tests/test_broken.py", "tests/test_skipped.py"}
    assert account.problems == []


@pytest.mark.parametrize("name", FORMATS)
def test_places_and_causes(serial_run, name):
    results = results_of(serial_run / name)
    failed = results["tests/test_mixed.py::test_fail"]
    assert failed.cause == ("ValueError", "bad - value", "tests/test_mixed.py:14")
    assert 'raise ValueError("bad - value")' in failed.traceback
    assert results["tests/test_mixed.py::test_assert"].cause.type == "AssertionError"
    assert results["tests/test_mixed.py::test_skip"].location == "tests/test_mixed.py:19"
    assert results["tests/test_skipped.py"].location == "tests/test_skipped.py:2"


def test_formats_of_one_run_fill_each_others_gaps(serial_run):
    results = results_of(serial_run)
    assert {test: r.outcome for test, r in results.items()} == {test: v[0] for test, v in expected({}).items()}
    xfailed = results["tests/test_mixed.py::test_xfail"]
    assert (xfailed.reason, xfailed.cause.type) == ("known bug", "KeyError")


def test_guessed_ids_give_way_to_exact_ones(tmp_path):
    run_pytest(tmp_path, {"my.tests/test_a.py": "def test_a(): pass"}, "-v")
    assert list(results_of(tmp_path / "report.xml")) == ["my/tests/test_a.py::test_a"]
    assert list(results_of(tmp_path)) == ["my.tests/test_a.py::test_a"]


@pytest.mark.parametrize(
    "body, args, outcome, silent",
    [
        ("pytest.exit('stop', returncode=0)", [], "not-run", None),
        ("raise KeyboardInterrupt", [], "not-run", None),
        ("assert False", ["-x"], "failed", "report.xml"),
    ],
)
def test_unfinished_run_says_so(tmp_path, body, args, outcome, silent):
    source = f"import pytest\ndef test_a(): pass\ndef test_b(): {body}\ndef test_c(): pass"
    run_pytest(tmp_path, {"test_a.py": source}, "-v", *args)
    for name in FORMATS:
        assert bool(read_reports(tmp_path / name).account.problems) == (name != silent), name
    known = {"test_a.py::test_a": "passed", "test_a.py::test_b": outcome}
    assert outcomes_of(tmp_path / "report.log") == known
    assert outcomes_of(tmp_path / "report.json") == known | {"test_a.py::test_c": "not-run"}


def test_empty_run_says_so(tmp_path):
    run_pytest(tmp_path, {}, "-v")
    for name in FORMATS:
        assert read_reports(tmp_path / name).account.problems == ["pytest ran no tests."]


def test_a_suite_of_skipped_modules_is_complete(tmp_path):
    run_pytest(tmp_path, {"test_a.py": "import pytest\npytest.importorskip('absent_package')"}, "-v", "-rs")
    for name in FORMATS:
        assert outcomes_of(tmp_path / name) == {"test_a.py": "skipped"}, name
        assert not read_reports(tmp_path / name).account.problems, name


def test_internal_error_says_so(tmp_path):
    conftest = "def pytest_runtest_logfinish(): raise OSError('broken plugin')"
    run_pytest(tmp_path, {"conftest.py": conftest, "test_a.py": "def test_a(): pass"}, "-v")
    for name in FORMATS:
        assert "internal error" in read_reports(tmp_path / name).account.problems[0]


def test_worker_crash_and_failed_class(tmp_path):
    source = """
        import os, pytest
        def test_fine(): pass
        def test_crash(): os._exit(3)
        class TestBad:
            @pytest.mark.parametrize("absent", [1])
            def test_x(self): pass
    """
    run_pytest(tmp_path, {"test_a.py": source}, "-v", "-n1")
    for name in FORMATS:
        assert outcomes_of(tmp_path / name) == {
            "test_a.py::test_fine": "passed",
            "test_a.py::test_crash": "crashed",
            "test_a.py::TestBad": "error",
        }


def test_deselection_reruns_and_unstorable_text(tmp_path):
    source = r"""
        import pytest
        tries = []
        @pytest.mark.flaky(reruns=1)
        def test_skips_at_second_try():
            tries.append(1)
            assert len(tries) > 1
            pytest.skip("gave up")
        def test_nul(): raise ValueError("a\0b \ud800")
        def test_left_out(): pass
    """
    run_pytest(tmp_path, {"test_a.py": source}, "-v", "-k", "not left_out")
    assert outcomes_of(tmp_path / "report.json")["test_a.py::test_left_out"] == "deselected"
    for name in FORMATS:
        results = results_of(tmp_path / name)
        assert results["test_a.py::test_skips_at_second_try"][1:3] == ("skipped", "gave up")
        assert results["test_a.py::test_nul"].reason.startswith("ValueError: a")
        assert b"\0" not in results["test_a.py::test_nul"].reason.encode()
        assert read_reports(tmp_path / name).account.problems == []


@pytest.mark.parametrize("root", [".", "project"])
def test_ids_are_the_same_wherever_site_packages_lies(tmp_path, root):
    installed = tmp_path / ".venv/lib/python3.12/site-packages"
    files = {f"{installed}/pkg/{folder}__init__.py": "" for folder in ["", "tests/", "tests/gpu/"]} | {
        f"{installed}/pkg/tests/gpu/test_a.py": "import pytest\ndef test_a(): pytest.skip('no GPU')",
        f"{installed}/pkg/tests/gpu/test_b.py": "import pytest\npytest.skip('no module', allow_module_level=True)",
    }
    args = ["-o", f"pythonpath={installed}", "-c", "pytest.ini", "--pyargs", "pkg.tests"]
    run_pytest(tmp_path / root, files, "-v", "-rs", *args)
    for name in FORMATS:
        reasons = {test: result.reason for test, result in results_of(tmp_path / root / name).items()}
        assert reasons == {"gpu/test_a.py::test_a": "no GPU", "gpu/test_b.py": "no module"}, name


def test_a_skip_in_the_teardown_leaves_a_pass(tmp_path):
    source = "import pytest\n@pytest.fixture\ndef late():\n    yield\n    pytest.skip('late')\ndef test_a(late): pass"
    run_pytest(tmp_path, {"test_a.py": source}, "-v")
    for name in ("report.json", "report.log"):
        assert outcomes_of(tmp_path / name) == {"test_a.py::test_a": "passed"}


@pytest.mark.parametrize("body, args", [("pytest.exit('no GPU', returncode=0)", []), ("pass", ["--setup-only"])])
def test_a_listed_test_that_never_ran_leaves_the_account_short(tmp_path, body, args):
    run_pytest(tmp_path, {"test_a.py": f"import pytest\ndef test_a(): {body}"}, *args)
    account = read_reports(tmp_path / "report.json").account
    assert [result.outcome for result in account.results] == ["not-run"]
    assert account.problems == ["1 of the collected tests have no outcome."]


def test_workers_that_collected_different_tests(tmp_path):
    source = "import os, pytest\n@pytest.mark.parametrize('n', [os.getpid()])\ndef test_n(n): pass"
    run_pytest(tmp_path, {"test_a.py": source}, "-v", "-n2")
    for name in FORMATS:
        assert "collected different tests" in read_reports(tmp_path / name).account.problems[0], name


@pytest.mark.parametrize(
    "classname, names",
    [
        ("TestOps", "TestOps::test_sum"),
        ("TestOps.TestInner", "TestOps::TestInner::test_sum"),
        ("__main__.TestOps", "TestOps::test_sum"),
        ("test_ops.TestOps", "TestOps::test_sum"),
        ("test_ops", "test_sum"),
        ("", "test_sum"),
        ("ops_cases", "ops_cases::test_sum"),
    ],
)
def test_junit_with_the_module_only_in_the_file_attribute(tmp_path, classname, names):
    case = f'<testcase classname="{classname}" name="test_sum" file="{{}}/test_ops.py">{{}}</testcase>'
    cases = case.format("eager", "") + case.format("jit", "<skipped/>")
    (tmp_path / "report.xml").write_text(f'<testsuite name="TestOps-20260101">{cases}</testsuite>')
    expected = {f"eager/test_ops.py::{names}": "passed", f"jit/test_ops.py::{names}": "skipped"}
    assert outcomes_of(tmp_path / "report.xml") == expected
