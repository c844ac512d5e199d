"""A new skip whose reason is true: how severe it is, and which exception it names."""

import pytest

from orchestrator.audit.context import Subject
from orchestrator.audit.work import CHECKS_BASELINE, catch_token, swallowed
from orchestrator.model.baselines import Kept, Past
from orchestrator.model.environment import Environment
from orchestrator.model.findings import RunRef
from orchestrator.model.results import Outcome, Result
from orchestrator.model.suite import Suite
from pytest_cuda_farm.outline import Caught, Work
from pytest_cuda_farm.probe.facts import read_pins

BUILT = Environment(name="plain", mode="none", platform="linux-64", python="3.12")
NEWER = "requires numpy >= 2.0"


def new_skip(nights, reason, before, after, source=None, **suite):
    nights.add({"x": "passed"}, env=BUILT, facts=before, suite=Suite(name="sample", gpus=0))
    suite = Suite.model_validate({"name": "sample", "gpus": 0} | suite)
    run = nights.add({"x": f"skipped: {reason}"}, env=BUILT, facts=after, suite=suite, source=source)
    return nights.finding(run, "new-skip")


def having(**packages):
    return {"packages": packages}


@pytest.mark.parametrize(
    ("reason", "packages", "after", "severity", "is_true"),
    [
        (NEWER, ["numpy==1.26.4"], having(numpy="1.26.4", six="1.17"), "medium", True),
        (NEWER, ["numpy", "six<1.17"], having(numpy="1.26.4", six="1.16"), "high", True),
        (NEWER, ["numpy<2; python_version < '3'"], having(numpy="1.26.4") | {"python": "3.12.1"}, "high", True),
        ("requires numpy < 2.4", ["numpy>=1.26"], having(numpy="2.4.0"), "high", True),
        ("requires numpy", [], having(six="1.17"), "high", True),
        ("something broke", ["numpy==1.26.4"], having(numpy="1.26.4"), "high", False),
    ],
)
def test_only_a_true_reason_that_was_asked_for_isnt_high(nights, reason, packages, after, severity, is_true):
    found = new_skip(nights, reason, having(numpy="2.3.0", six="1.17"), after, install={"packages": packages})
    assert (found.severity, "for a true reason" in found.summary) == (severity, is_true)


def test_the_projects_own_pin_asks_too(nights):
    source = {"pyproject.toml": "[dependency-groups]\ntest = ['numpy<2']"}
    suite = {"install": {"groups": ["test"]}}
    found = new_skip(nights, NEWER, having(numpy="2.3.0"), having(numpy="1.26.4"), source, **suite)
    assert (found.severity, found.evidence.details["asked"]) == ("medium", ["numpy<2"])


@pytest.mark.parametrize(
    ("before", "after", "severity"),
    [
        ({"pyproject.toml": "test = ['NumPy>=1']"}, {"pyproject.toml": "test = ['NumPy[x] >= 1, < 2']"}, "medium"),
        ({"setup.py": ""}, {"requirements-test.txt": "\ufeffnumpy==1.26.4\r\n"}, "medium"),
        ({"setup.py": ""}, {".github/workflows/ci.yaml": "- run: pip install 'numpy<2' pytest"}, "medium"),
        ({"pyproject.toml": "oldest = ['numpy<2']"}, {}, "high"),
        ({"setup.py": ""}, {"requirements.txt": "# numpy<2\nmy-numpy<2\nnumpy<1.20\nnumpy>=1\nnumpy<2x"}, "high"),
        ({}, {"requirements.txt": "numpy<2"}, "high"),
    ],
)
def test_in_an_import_a_pin_asks_if_it_came_with_the_change(nights, tmp_path, before, after, severity):
    for files, version, outcome in ((before, "2.3.0", "passed"), (after, "1.26.4", f"skipped: {NEWER}")):
        for name, text in files.items():
            (tmp_path / "lib" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "lib" / name).write_text(text)
        pins = read_pins([str(tmp_path / "lib")], {"numpy": version})
        run = nights.add({"x": outcome}, facts=having(numpy=version) | ({} if pins is None else {"pins": pins}))
    found = nights.finding(run, "new-skip")
    assert (found.severity, [it.fact for it in found.evidence.differences]) == (severity, ["packages.numpy"])


@pytest.mark.parametrize(("env", "severity"), [({"CUDA_LAUNCH_BLOCKING": "1"}, "medium"), ({}, "high")])
def test_a_variable_asks_where_the_suite_sets_it(nights, env, severity):
    before, after = ({"env": {"CUDA_LAUNCH_BLOCKING": value}} for value in (None, "1"))
    assert new_skip(nights, "CUDA_LAUNCH_BLOCKING is set", before, after, env=env).severity == severity


def test_caught_names_what_is_new_and_first_what_the_reason_names():
    usual = Caught("NameError", "name 'WindowsError' is not defined", "tests/common.py", 3)
    numpy, lz4 = (
        Caught("ModuleNotFoundError", f"No module named '{it}'", "tests/common.py", 9) for it in ("numpy", "lz4")
    )
    run = RunRef(0, 1, None)
    past = Past(passed=run, kept={CHECKS_BASELINE: Kept(run, {"caught": [catch_token(usual)]})})
    skip = Result(
        "tests/test_a.py::x", Outcome.SKIPPED, "requires numpy", work=Work(caught=(usual,), caught_before=(numpy, lz4))
    )
    found = swallowed(skip, past, Subject(run, "main", None, {}, having(six="1.17")))
    assert [it.message for it in found] == [numpy.message, lz4.message]
