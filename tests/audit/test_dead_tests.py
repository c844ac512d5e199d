"""Tests that are never collected, and new tests that have never run."""

import ast
import subprocess
import sys
from pathlib import PurePath

import pytest

from orchestrator.audit.dead_tests import dead_tests
from orchestrator.ingest.reports import read_reports
from orchestrator.model.results import Cause, Outcome, Result
from orchestrator.service.findings.baselines import branch_baseline
from pytest_cuda_farm.work.marking import mark
from pytest_cuda_farm.work.strays import Naming, find_strays
from tests.support.nights import Nights

X = "def test_x():\n    assert f()\n"
INNER = "    def test_x(self):\n        assert f()\n"
FILE = "tests/test_a.py"


def outlines(files, naming=None):
    found = []
    for file, source in ({FILE: files} if isinstance(files, str) else files).items():
        tree = ast.parse(source)
        strays = find_strays(tree, PurePath("/", file), naming or Naming())
        found.append(mark(tree, file)[0])
        found[-1].strays = strays
    return found


def dead(files, naming=None):
    return [(it.stray.name, it.stray.kind) for it in dead_tests(outlines(files, naming))]


@pytest.mark.parametrize(
    ("files", "name", "kind"),
    [
        (X + X, "test_x", "shadowed"),
        (X + "from other import test_x", "test_x", "shadowed"),
        (f"class TestA(TestCase):\n{INNER}{INNER}", "TestA.test_x", "shadowed"),
        (f"class TestA:\n{INNER}class TestA: pass", "TestA.test_x", "shadowed"),
        (f"class Checks:\n{INNER}", "Checks.test_x", "class"),
        ({FILE: f"class Checks:\n{INNER}", "test_b.py": "class TestB(Checks): pass"}, "Checks.test_x", "class"),
        (f"class TestA:\n    def __init__(self): pass\n{INNER}", "TestA.test_x", "constructor"),
        (f"class A:\n    def __new__(cls): pass\nclass TestA(A):\n{INNER}", "TestA.test_x", "constructor"),
        (f"@dataclass\nclass TestA:\n{INNER}", "TestA.test_x", "constructor"),
        (f"def test_o():\n    return\n{INNER}", "test_o.test_x", "nested"),
        ("def test_o():\n  if f():\n    @pytest.mark.slow\n" + INNER, "test_o.test_x", "nested"),
        ("def test_o():\n  class TestA(TestCase):\n" + INNER, "test_o.TestA.test_x", "nested"),
        (f"if __name__ == '__main__':\n{INNER}", "test_x", "unreached"),
        ({"tests/copy_tests.py": X}, "test_x", "file"),
        ({"tests/conftest.py": X}, "test_x", "file"),
    ],
)
def test_a_test_that_pytest_passes_over_is_dead(files, name, kind):
    assert dead(files) == [(name, kind)]


@pytest.mark.parametrize(
    "files",
    [
        f"class Checks:\n{INNER}class TestA(Checks): pass",
        {FILE: f"class Checks:\n{INNER}", "test_b.py": "import test_a\nclass TestB(test_a.Checks): pass"},
        {FILE: f"class Checks:\n{INNER}", "test_b.py": "from test_a import Checks as TestChecks"},
        {
            FILE: f"class Checks(Own):\n{INNER}",
            "support.py": "class TestCase(unittest.TestCase): pass\nclass Own(TestCase): pass",
        },
        f"class Checks(Foreign):\n{INNER}",
        f"class CopyMixin:\n{INNER}",
        f"class Checks:\n    __test__ = False\n{INNER}",
        f"class TestA(TestCase):\n    def __init__(self): pass\n{INNER}",
        f"class TestA:\n{INNER}class TestA(TestA): pass",
        f"def test_o():\n{INNER}    test_x(1)",
        f"def test_o():\n    @cuda.jit\n{INNER}",
        f"def test_o():\n    @app.route('/')\n{INNER}",
        f"@pytest.fixture\n{X}@pytest.fixture\n{X}",
        f"{X}test_x = wrap(test_x)",
        f"{X}test_y = test_x\n{X}",
        f"if f():\n{INNER}else:\n{INNER}",
        f"try:\n{INNER}except E:\n{INNER}",
        {"tests/helpers.py": X, FILE: "from helpers import *"},
        {"tests/child.py": X + "if __name__ == '__main__':\n    pytest.main([__file__])"},
    ],
)
def test_what_is_meant_is_spared(files):
    assert dead(files) == []


def test_the_suites_own_naming_counts():
    source = f"class Checks:\n{INNER}{X}{X}" + X.replace("test_", "check_") * 2
    assert dead(source, Naming(classes=["*s"], functions=["check_"])) == [("check_x", "shadowed")]


def test_the_plugin_reports_the_files_that_pytest_searched(tmp_path):
    files = {"test_a.py": "import test_out\n" + X + X, "test_out.py": X + X, "b_tests.py": X, "c_tests.py": X}
    (tmp_path / "tests").mkdir()
    for name, text in files.items():
        (tmp_path / "tests" / name).write_text(text)
    ignored = ["--ignore=tests/test_out.py", "--ignore=tests/c_tests.py"]
    subprocess.run(
        [sys.executable, "-m", "pytest", "--farm-report=r.jsonl", *ignored], cwd=tmp_path, capture_output=True
    )
    found = dead_tests(read_reports(tmp_path / "r.jsonl").account.outlines)
    assert {it.id for it in found} == {"tests/test_a.py::test_x", "tests/b_tests.py::test_x"}


def severities(nights, run, rule):
    return [it.severity for it in nights.audit(run).findings if it.rule == rule]


def dead_after(nights, files, **job):
    run = nights.add({"test_keep": "passed", "test_x": "passed"}, outlines=outlines(files) if files else [], **job)
    return severities(nights, run, "dead-test")


def test_a_new_dead_test_stays_high_until_it_is_mended(nights):
    history = [dead_after(nights, X), dead_after(nights, X + X), dead_after(nights, X + X, partial=True)]
    history += [dead_after(nights, X + X), dead_after(nights, X)]
    assert history == [[], ["high"], [], ["high"], []]


@pytest.mark.parametrize(
    ("first", "job"), [(X + X, {}), (None, {}), (X, {"partial": True}), ({"test_b.py": X + X}, {})]
)
def test_a_dead_test_that_may_be_old_is_medium(nights, first, job):
    dead_after(nights, first, **job)
    assert dead_after(nights, X + X) == ["medium"]


@pytest.mark.parametrize("first", [X, X + X])
def test_an_accepted_dead_test_stays_closed(nights, first):
    dead_after(nights, first)
    nights.accept(nights.add({"test_keep": "passed", "test_x": "passed"}, outlines=outlines(X + X)), "dead-test")
    assert [dead_after(nights, X + X), dead_after(nights, X + X)] == [[], []]


def test_a_baseline_holds_a_dead_test_s_acceptance_only_while_it_is_there(nights):
    def add(source, **job):
        return nights.add({"test_keep": "passed"}, outlines=outlines(source), **job)

    for number in range(3):
        nights.accept(add(source := f"class Checks{number}:\n{INNER}"), "dead-test")
    add("", partial=True)
    baseline = branch_baseline(nights.farm, "sample", "gpu")
    assert [it.tests for it in baseline.acceptances] == [(f"{FILE}::Checks2::test_x",)]
    elsewhere = Nights(nights.folder / "ci")
    change = elsewhere.add({"test_keep": "passed"}, outlines=outlines(source), branch="fix")
    assert ("dead-test" in elsewhere.flagged(change), elsewhere.flagged(change, [baseline])) == (True, {})


def test_a_skipped_module_and_what_a_plugin_collects_are_spared(nights):
    files = {FILE: f"class Checks:\n{INNER}", "tests/test_b.py": X + X}
    run = nights.add({"Checks::test_x[1]": "passed", "tests/test_b.py": "skipped: no"}, outlines=outlines(files))
    assert severities(nights, run, "dead-test") == []


@pytest.mark.parametrize(
    ("history", "born"),
    [
        ([{}, {"x": "skipped: no"}], {"x"}),
        ([{}, {"x": "skipped: no"}, {"x": "skipped: other"}, {"x": "skipped: other"}], {"x"}),
        ([{}, {"tests/test_b.py": "skipped: no"}], {"tests/test_b.py"}),
        ([{}, {"x": "skipped: no"}, {"x": "passed"}, {"x": "skipped: no"}], None),
        ([{"x": "skipped: no"}, {"x": "skipped: no"}], None),
        ([{"x": "skipped: no"}, {"tests/test_b.py::x": "skipped: no"}], None),
        ([{}, {"x[1]": "passed", "x[2]": "skipped: no"}], None),
        ([{"x[1]": "skipped: no"}, {"x[1]": "skipped: no", "x[2]": "skipped: no"}], None),
        ([{"tests/test_b.py::x": "passed"}, {"tests/test_b.py": "skipped: no"}], None),
        ([{"tests/test_b.py": "skipped: no"}, {"tests/test_b.py::x": "skipped: no"}], None),
    ],
)
def test_a_new_test_is_born_skipped_until_it_runs(nights, history, born):
    for outcomes in history:
        run = nights.add({"keep": "passed"} | outcomes)
    assert nights.flagged(run).get("born-skipped") == born


def test_no_test_is_new_after_only_a_narrowed_job(nights):
    nights.add({"keep": "passed"}, partial=True)
    assert nights.flagged(nights.add({"keep": "passed", "x": "skipped: no"})) == {}


def test_a_test_that_runs_in_another_environment_isnt_born_skipped(nights):
    nights.add({"keep": "passed"})
    run = nights.add({"keep": "passed", "x": "skipped: no", "y": "skipped: no"})
    nights.add_job(run, {"x": "passed"}, env="other")
    assert nights.flagged(run)["born-skipped"] == {"y"}


@pytest.mark.parametrize(
    ("result", "severity"),
    [
        ("skipped: requires Windows", "medium"),
        ("skipped: not supported on Windows", "high"),
        (Result("", Outcome.SKIPPED, "no", Cause("AttributeError", "typo")), "high"),
    ],
)
def test_the_excuse_is_checked(nights, result, severity):
    nights.add({"keep": "passed"})
    run = nights.add({"keep": "passed", "x": result}, facts={"os": "linux"})
    assert severities(nights, run, "born-skipped") == [severity]


def test_an_accepted_birth_stays_closed(nights):
    outcomes = {"keep": "passed", "x": "skipped: no"}
    nights.add({"keep": "passed"})
    run = nights.add(outcomes)
    nights.accept(run, "born-skipped")
    assert [nights.flagged(run), nights.flagged(nights.add(outcomes))] == [{}, {}]
