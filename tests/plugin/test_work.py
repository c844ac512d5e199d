"""What the recorder sees of each test's work, and that seeing it changes nothing."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.ingest.reports import read_reports
from pytest_cuda_farm.work.launches import kernel_name
from tests.support.engines import require
from tests.support.payload import results, run_job, write_files

SUITE = {
    "pytest.ini": "[pytest]\npythonpath = . tests\nfilterwarnings = error",
    "library.py": """
        def add(a, b):
            try: int("x")
            except ValueError: pass
            assert a >= 0
            return a + b
    """,
    "tests/helpers.py": """
        import os
        try: import no_such_module
        except ImportError: pass
        def check(n):
            assert n
        def probe():
            return os.nothing
        def ready():
            try: return probe()
            except Exception: return False
    """,
    "tests/conftest.py": """
        import pytest
        @pytest.fixture(scope="session")
        def shared():
            assert "set-up"
            yield
            assert "teardown"
        @pytest.fixture
        def own():
            yield
            assert "own"
    """,
    "tests/test_a.py": """
        import contextlib, functools, multiprocessing, subprocess, sys, threading, unittest
        from unittest import mock
        import pytest
        from helpers import check, ready
        from library import add

        def test_smoke(): add(1, 1)
        def test_loop():
            "A docstring."
            for n in range(100): assert n >= 0
            assert test_loop.__doc__ == "A docstring."
        def test_guards():
            if not add(1, 1): assert False
            try: add(1, 1)
            except KeyError: raise AssertionError
        def test_kinds():
            with pytest.raises(AssertionError): assert {}
            called = mock.Mock(); called()
            assert_nothing = lambda: 7
            value = [assert_nothing() for _ in range(2)] or called.assert_not_called()
            if value != [7, 7]: pytest.fail("changed")
        def test_swallowed():
            try: assert 0 == 1
            except AssertionError: pass
            with contextlib.nullcontext(), contextlib.suppress(KeyError):
                assert {}["key"]
        def test_returns():
            if not ready(): return
            assert 1
        def test_thread():
            thread = threading.Thread(target=check, args=[1]); thread.start(); thread.join()
        def test_fixtures(shared, own): pass
        def test_subprocess():
            assert subprocess.run([sys.executable, "-Sc", ""]).returncode == 0
        def test_after_children(): check(1)
        def wrapped(test):
            @functools.wraps(test)
            def wrapper(): return test()
            return wrapper
        @wrapped
        def test_wrapped(): assert 1
        class Mixin:
            def test_inherited(self):
                self.assertEqual(1, 1)
                with self.assertRaises(KeyError): {}[1]
        class TestOld(Mixin, unittest.TestCase): pass
        def test_fails():
            two = 2
            assert two + two == 5
    """,
    "tests/test_b.py": """
        import helpers, pytest
        pytest.skip("not here", allow_module_level=True)
    """,
}
CHECKS = {
    "test_smoke": 0,
    "test_loop": 2,
    "test_guards": 1,
    "test_kinds": 3,
    "test_swallowed": 0,
    "test_returns": 0,
    "test_thread": 1,
    "test_fixtures": 1,
    "test_subprocess": None,
    "test_after_children": 1,
    "test_wrapped": 1,
    "TestOld::test_inherited": 2,
    "test_fails": 0,
    "tests/test_b.py": None,
}


def by_plugin(folder, files, *words, python=(), **variables):
    write_files(folder, files)
    command = [sys.executable, *python, "-m", "pytest", "--farm-report=report.jsonl", *words]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    subprocess.run(command, cwd=folder, env=env | variables, capture_output=True)
    account = read_reports(folder / "report.jsonl").account
    return {result.id.split("::", 1)[-1]: result for result in account.results}, account.outlines


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return by_plugin(tmp_path_factory.mktemp("work"), SUITE)


def checks(found):
    return {name: result.work.all_checks for name, result in found.items()}


def test_the_checks_that_passed_are_counted(recorded):
    found, _ = recorded
    assert checks(found) == CHECKS
    assert [name for name, result in found.items() if result.outcome == "failed"] == ["test_fails"]
    assert (found["test_fails"].reason, found["test_fails"].location) == ("assert (2 + 2) == 5", "tests/test_a.py:50")
    assert found["TestOld::test_inherited"].work.function == "tests/test_a.py::Mixin.test_inherited"
    assert sum(len(result.work.shared) for result in found.values()) == 2


def test_the_suites_own_catches_are_kept_and_the_librarys_are_not(recorded):
    found, _ = recorded
    caught = {name: [(it.type, it.file, it.line) for it in result.work.caught] for name, result in found.items()}
    assert {name: each for name, each in caught.items() if each} == {
        "test_swallowed": [("AssertionError", "tests/test_a.py", 24), ("KeyError", "tests/test_a.py", 27)],
        "test_returns": [("AttributeError", "tests/helpers.py", 8)],
    }
    assert [it.type for it in found["tests/test_b.py"].work.caught_before] == ["ModuleNotFoundError"]


def test_the_outline_names_the_way_round_a_check(recorded):
    found, outlines = recorded
    (function,) = (it for outline in outlines for it in outline.functions if it.name == "test_returns")
    taken = [it.text for it in function.branches if it.when_hit and it.id in found["test_returns"].work.marks]
    assert taken == ["`return` under `if not ready()` was taken"]
    assert [(check.text, check.line) for check in function.checks] == [("assert 1", 30)]
    assert "assert {}" not in [check.text for outline in outlines for it in outline.functions for check in it.checks]
    assert "library.py" not in [outline.file for outline in outlines]


@pytest.mark.long
def test_workers_and_jobs_record_the_same(recorded, tmp_path):
    found, outlines = by_plugin(tmp_path / "plugin", SUITE, "-n2", "--import-mode=importlib")
    journal = run_job(tmp_path, SUITE, workers=2)
    for other, its_outlines in (found, outlines), (results(journal), journal.account.outlines):
        assert {name: it.work.marks for name, it in other.items()} == {
            n: it.work.marks for n, it in recorded[0].items()
        }
        assert sorted(its_outlines, key=str) == sorted(recorded[1], key=str)


@pytest.mark.long
def test_cached_code_follows_an_edit_and_stays_out_of_a_plain_run(tmp_path):
    for source, count in ("assert 1", 1), ("assert 1", 1), ("len('ab')", 0):
        files = {"test_a.py": f"def test_x(): {source}"}
        assert checks(by_plugin(tmp_path, files, PYTHONDONTWRITEBYTECODE="")[0]) == {"test_x": count}
    found, _ = by_plugin(tmp_path, {"test_a.py": "def test_x(): assert '__@farm__' not in globals()"}, FARM_WORK="off")
    assert (found["test_x"].outcome, found["test_x"].work) == ("passed", None)


def test_another_finder_may_ask_all_the_others(tmp_path):
    hook = """
        import sys
        class Finder:
            def find_spec(self, *given):
                return next(filter(None, (it.find_spec(*given) for it in sys.meta_path if it is not self)), None)
        sys.meta_path.insert(0, Finder())
    """
    found, _ = by_plugin(tmp_path, {"hook.py": hook, "test_a.py": "def test_x(): assert 1"}, "-p", "hook")
    assert checks(found) == {"test_x": 1}


def test_an_assert_that_python_optimises_away_has_not_run(tmp_path):
    found, _ = by_plugin(tmp_path, SUITE | {"pytest.ini": "[pytest]\npythonpath = . tests"}, python=["-O"])
    assert (found["test_thread"].work.checks, found["test_loop"].work.checks) == (0, 2)


@pytest.mark.parametrize("switch", ["enable", "disable"])
def test_the_suites_code_finds_the_garbage_collector_as_it_left_it(tmp_path, switch):
    test = f"import gc\nAT_IMPORT = gc.isenabled()\ndef test_it(): assert AT_IMPORT is {switch == 'enable'}"
    found, _ = by_plugin(tmp_path, {"conftest.py": f"import gc; gc.{switch}()", "test_a.py": test})
    assert (found["test_it"].outcome, found["test_it"].work.checks) == ("passed", 1)


def test_coverage_measures_the_same_lines_and_branches(tmp_path):
    def measured(**variables):
        found, _ = by_plugin(tmp_path, SUITE, python=["-m", "coverage", "run", "--branch"], **variables)
        subprocess.run([sys.executable, "-m", "coverage", "json", "-q", "--include=tests/*"], cwd=tmp_path, check=True)
        return found, json.loads((tmp_path / "coverage.json").read_text())["files"]

    found, with_marks = measured()
    assert checks(found) == CHECKS
    assert with_marks == measured(FARM_WORK="off")[1]


@pytest.fixture(scope="module")
def cupti(tmp_path_factory):
    require(shutil.which("gcc"), "gcc")
    folder = tmp_path_factory.mktemp("cupti") / "lib"
    folder.mkdir()
    for source, name in ("fake_libcuda.c", "libcuda.so.1"), ("fake_libcupti.c", "libcupti.so.13"):
        path = Path(__file__).parents[1] / "support" / source
        subprocess.run(["gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", folder / name, path], check=True)
    return {"LD_LIBRARY_PATH": str(folder), "CUDA_HOME": str(folder.parent), "FAKE_GPU_LOST": str(folder / "lost")}


LAUNCHING = {
    "test_a.py": """
        import ctypes, pytest
        call = ctypes.CDLL("libcupti.so.13").fakeCall
        @pytest.fixture(scope="module")
        def warm(): call(2, b"warm_up", 0)
        def test_none(warm): call(1, None, 0); call(4, None, 0); call(2, b"refused", 1)
        def test_some(): call(2, b"_Z3addPf", 0); call(2, b"_Z3addPi", 0); call(3, None, 0)
    """,
    "test_b.py": """
        import ctypes
        def test_subscribes():
            assert ctypes.CDLL("libcupti.so.13").cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), 1, None) == 0
    """,
    "test_c.py": "def test_taken(): pass",
}


def test_launches_are_counted_unless_a_profiler_needs_cupti(tmp_path, cupti):
    found, _ = by_plugin(tmp_path, LAUNCHING, **cupti)
    assert {name: (it.outcome, it.work.launches, it.work.kernels) for name, it in found.items()} == {
        "test_none": ("passed", 0, ()),
        "test_some": ("passed", 3, ("(graph)", "add")),
        "test_subscribes": ("passed", None, ()),
        "test_taken": ("passed", None, ()),
    }


def test_a_suite_can_leave_kernels_uncounted(tmp_path, cupti):
    found, _ = by_plugin(tmp_path, LAUNCHING, FARM_UNCOUNTED_KERNELS="set_up, add", **cupti)
    assert (found["test_some"].work.launches, found["test_some"].work.kernels) == (1, ("(graph)",))


def test_launches_are_unknown_without_cupti(recorded):
    assert {result.work.launches for result in recorded[0].values()} == {None}


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("saxpy", "saxpy"),
        ("_Z5saxpyIfEvT_PKS0_", "saxpy"),
        (
            "_ZN5numba4cuda5tests6kernelB4v189B4cw51E5ArrayIdLi1E1CE",
            "kernel",
        ),
    ],
)
def test_a_kernel_keeps_its_name_from_run_to_run(symbol, name):
    assert kernel_name(symbol) == name
