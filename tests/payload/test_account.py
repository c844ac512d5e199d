"""Each test gets its true outcome, with its reason and cause."""

import json

import pytest

from tests.support.interpreter import PYTHON
from tests.support.payload import outcomes, results, run_job, write_files
from tests.support.payload_suites import MIXED, check_mixed

ONE = "def test_one(): pass\n"


@pytest.mark.parametrize("workers", [0, 2])
def test_outcomes_reasons_and_causes(tmp_path, workers):
    journal = run_job(tmp_path, MIXED, workers=workers, args=["-W", "error", "-k", "not unwanted"])
    check_mixed(journal)
    assert json.loads(journal.reports[0])["tests"]
    assert "test session starts" in journal.log


def test_pytests_own_subtests_and_reruns(tmp_path):
    source = """
        import pytest
        tries = []
        def test_subtests(subtests):
            for n in range(3):
                with subtests.test(n=n):
                    assert n != 1
        def test_skipped_subtest(subtests):
            with subtests.test():
                pytest.skip("only this part")
        @pytest.mark.flaky(reruns=2)
        def test_flaky():
            tries.append(1)
            assert len(tries) == 2, "first try"
        @pytest.mark.flaky(reruns=1)
        def test_always_fails(): assert False
        def test_unsendable(): pytest.skip("lone \\udc80 and \\0")
        def test_after(): pass
    """
    journal = run_job(tmp_path, {"test_a.py": source}, workers=1)
    assert outcomes(journal) == {
        "test_subtests": "failed",
        "test_skipped_subtest": "passed",
        "test_flaky": "passed",
        "test_always_fails": "failed",
        "test_unsendable": "skipped",
        "test_after": "passed",
    }
    assert "first try" in results(journal)["test_flaky"].reason
    assert results(journal)["test_unsendable"].reason == r"lone \udc80 and \x00"


def test_ids_survive_addresses_shuffling_and_groups(tmp_path):
    source = """
        import pytest
        @pytest.mark.xdist_group("g")
        @pytest.mark.parametrize("value", [object(), object(), "0xdeadbeef", "a::b@c"], ids=str)
        def test_p(value): pass
        @pytest.mark.parametrize("value", {"x", "y", "z"})
        def test_s(value): pass
    """
    shuffle = "import random\ndef pytest_collection_modifyitems(items): random.SystemRandom().shuffle(items)"
    journal = run_job(tmp_path, {"test_a.py": source, "conftest.py": shuffle}, workers=2, args=["--dist=loadgroup"])
    ids = ["p[<object object at 0x...>]", "p[<object object at 0x...>]#2", "p[0xdeadbeef]", "p[a::b@c]"]
    assert outcomes(journal) == {f"test_{name}": "passed" for name in [*ids, "s[x]", "s[y]", "s[z]"]}


@pytest.mark.parametrize("extra", [[], ["shipped.tests.sub.test_a"], ["sub/test_a.py::test_one"]])
def test_ids_in_a_package_do_not_depend_on_its_place_or_on_narrowing(tmp_path, extra):
    package = {f"shipped/{folder}__init__.py": "" for folder in ("", "tests/", "tests/sub/")}
    write_files(tmp_path / "site", {**package, "shipped/tests/sub/test_a.py": ONE, "shipped/tests/test_no.py": ONE})
    order = {"args": ["--pyargs", "shipped.tests"], "extra_args": extra, "leave_out": ["test_no.py"]}
    journal = run_job(tmp_path / "job", {}, pythonpath=[str(tmp_path / "site")], **order)
    assert [(r.id, r.outcome) for r in journal.account.results] == [("sub/test_a.py::test_one", "passed")]


@pytest.mark.parametrize(
    "extra, files",
    [
        (["--ignore", "tests/test_b.py", "-k", "tests"], ["tests/test_a.py"]),
        (["-q", "tests/test_b.py::test_one", "-x", "other"], ["tests/test_b.py", "other/test_c.py"]),
        (["tests/risky/test_d.py::test_one", "tests/risky", "tests/test_a.py"], ["tests/test_a.py"]),
    ],
)
def test_the_users_paths_replace_the_suites_but_never_reach_what_is_left_out(tmp_path, extra, files):
    suite = dict.fromkeys(["tests/test_a.py", "tests/test_b.py", "other/test_c.py", "tests/risky/test_d.py"], ONE)
    journal = run_job(tmp_path, suite, args=["tests"], extra_args=extra, leave_out=["tests/risky"])
    assert [result.id for result in journal.account.results] == [f"{file}::test_one" for file in files]


def test_only_reports_what_keeps_its_tests_from_being_collected(tmp_path):
    skip = "import pytest\npytest.importorskip('absent')"
    suite = {"test_a.py": skip, "test_b.py": "import absent", "test_c.py": skip, "sub/conftest.py": skip}
    only = ["test_a.py::test_one", "test_b.py::TestB::test_one[1]", "sub/test_d.py::test_one"]
    found = run_job(tmp_path, suite | {"sub/test_d.py": ONE}, only=only).account.results
    assert {it.id: it.outcome for it in found} == {"test_a.py": "skipped", "test_b.py": "error", "sub": "skipped"}


def test_done_and_only_are_neither_run_nor_reported(tmp_path):
    suite = {"test_a.py": ONE + "def test_two(): pass\ndef test_off(): pass", "test_broken.py": "import absent"}
    done = ["test_a.py::test_one", "test_a.py::test_off", "test_broken.py"]
    args = ["-k", "not off"]
    assert outcomes(run_job(tmp_path / "rest", suite, args=args, done=done)) == {"test_two": "passed"}
    assert outcomes(run_job(tmp_path / "only", suite, only=["test_a.py::test_two"])) == {"test_two": "passed"}
    nothing_left = run_job(tmp_path / "none", suite, args=args, done=[*done, "test_a.py::test_two"]).account
    assert (nothing_left.results, nothing_left.problems) == ([], [])


def test_only_the_sources_own_configuration_counts(tmp_path):
    write_files(tmp_path, {"pytest.ini": "[pytest]\naddopts = --no-such-option", "conftest.py": "raise SystemExit"})
    assert outcomes(run_job(tmp_path / "bare", {"test_a.py": ONE})) == {"test_one": "passed"}
    check = """
        import importlib.util, os
        def check_it(from_above):
            assert not importlib.util.find_spec("beside")
            assert importlib.util.find_spec("helper")
            assert os.path.samefile(os.environ["WHERE"], "..") and os.path.exists("made")
    """
    suite = {
        "pytest.ini": "[pytest]\npython_functions = check_*\ntestpaths = elsewhere\nfilterwarnings = error",
        "conftest.py": "import pytest\n@pytest.fixture\ndef from_above(): pass",
        "helpers/helper.py": "",
        "part/beside.py": "",
        "part/tests/test_a.py": check,
    }
    order = {"env": {"WHERE": "{source}"}, "pythonpath": ["{source}/helpers"], "setup": ["echo > made"]}
    journal = run_job(tmp_path / "job", suite, subdir="part", workers=1, **order)
    assert [(r.id, r.outcome) for r in journal.account.results] == [("tests/test_a.py::check_it", "passed")]


DIFFERENT = "import os, pytest\n@pytest.mark.parametrize('n', [os.getpid()])\ndef test_p(n): pass"


@pytest.mark.parametrize(
    "files, order, words",
    [
        ({"conftest.py": "import absent"}, {}, "conftest is broken: ModuleNotFoundError: No module named 'absent'"),
        ({"deep/conftest.py": "1 / 0", "deep/test_b.py": ONE}, {}, "ZeroDivisionError"),
        ({"conftest.py": "import ctypes; ctypes.string_at(0)"}, {}, "SIGSEGV"),
        ({"test_b.py": DIFFERENT}, {"workers": 2}, "collected different tests"),
        ({"test_a.py": ""}, {}, "No tests were collected"),
        ({}, {"args": ["-k", "nothing"]}, "deselected"),
        ({}, {"args": ["absent.py"], "workers": 1}, "absent.py"),
        ({}, {"args": ["--no-such-option"]}, "--no-such-option"),
        ({}, {"setup": ["echo no compiler; exit 7"]}, "status 7: no compiler"),
        ({}, {"wrapper": ["no-such-wrapper"]}, "no-such-wrapper"),
        ({}, {"subdir": "absent"}, "source.subdir"),
    ],
)
def test_an_account_that_is_not_full_says_why(tmp_path, files, order, words):
    journal = run_job(tmp_path, {"test_a.py": ONE, **files}, **order)
    assert words in journal.account.problems[0]
    assert not journal.interrupted


def test_a_missing_plugin_comes_with_the_fix(tmp_path):
    journal = run_job(tmp_path, {"test_a.py": ONE}, wrapper=["sh", "-c", 'p=$1; shift; exec "$p" -S "$@"', "sh"])
    assert f"{PYTHON} -m pip install pytest pytest-xdist pytest-json-report" in journal.account.problems[0]


def test_a_wrappers_own_exit_status_counts(tmp_path):
    journal = run_job(tmp_path, {"test_a.py": ONE}, wrapper=["sh", "-c", '"$@"; echo 1 leak; exit 9', "sh"])
    assert outcomes(journal) == {"test_one": "passed", "(wrapper)": "error"}
    assert "1 leak" in results(journal)["(wrapper)"].traceback
