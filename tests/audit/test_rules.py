"""Each rule, on the smallest history that shows it."""

import pytest

from orchestrator.audit.keys import shapes_of
from orchestrator.config.suites import load_suite
from orchestrator.model.expectations import Meaning, Skips
from orchestrator.model.findings import Difference, Handled
from orchestrator.model.job import Status
from orchestrator.model.results import Cause, Outcome, Result
from orchestrator.model.suite import Suite
from orchestrator.service.findings.audits import attach_explanation, audit_exit_code, fold
from tests.support.nights import as_results

H100 = {"simulator": False, "gpus": [{"name": "NVIDIA H100", "compute_capability": "9.0"}]}


def raising(outcome, exception, message="boom"):
    return Result("", Outcome(outcome), "unsupported", Cause(exception, message, "tests/helpers.py:41"))


@pytest.mark.parametrize(
    ("history", "rules"),
    [
        (["passed", "passed"], set()),
        (["skipped", "skipped"], set()),
        (["passed", "skipped", "skipped"], {"new-skip"}),
        (["xpassed", "skipped"], {"new-skip"}),
        (["passed", "skipped", "passed"], set()),
        (["passed", "xfailed", "xfailed"], {"new-xfail"}),
        (["passed", "crashed", "timeout"], {"new-failure"}),
        (["failed", "failed"], set()),
        (["failed", "xfailed", "skipped"], {"silenced-failure"}),
        (["passed", "error", "skipped"], {"new-skip", "silenced-failure"}),
        (["failed", "passed", "skipped"], {"new-skip"}),
        (["failed: [XPASS(strict)] bug", "xfailed"], set()),
        (["xpassed"], {"stale-xfail"}),
        (["failed: [XPASS(strict)] bug"], {"stale-xfail"}),
        (["failed", None, None], {"vanished"}),
        (["passed", "skipped", "deselected"], {"vanished"}),
        (["skipped", None], set()),
        (["passed", None, "skipped"], {"new-skip"}),
        ([raising("xfailed", "KeyError"), raising("xfailed", "KeyError")], set()),
        ([raising("xfailed", "KeyError"), *[raising("xfailed", "OSError")] * 2], {"xfail-changed"}),
    ],
)
def test_a_history_of_outcomes_raises_its_rules(nights, history, rules):
    for outcome in history:
        run = nights.add({"keep": "passed"} | ({"x": outcome} if outcome else {}))
    assert nights.flagged(run) == {rule: {"x"} for rule in rules}


def test_a_collector_is_reported_by_the_tests_that_it_hides(nights):
    tests = {"x[a::b]": "passed", "Case::y": "passed", "idle": "skipped"}
    nights.add(tests)
    assert nights.flagged(nights.add({"tests/test_a.py": "error: boom"})) == {"new-failure": {"x[a::b]", "Case::y"}}
    assert nights.flagged(nights.add(tests)) == {}
    assert nights.flagged(nights.add({"tests/test_a.py": "skipped: no"})) == {"new-skip": {"x[a::b]", "Case::y"}}


def test_a_false_reason_needs_no_history(nights):
    skips = {"x": "skipped: requires compute capability 9.0", "y": "skipped: requires compute capability 10.0"}
    run = nights.add(skips, facts=H100)
    assert nights.flagged(run) == {"contradicted": {"x"}}
    assert "9.0" in nights.finding(run, "contradicted").evidence.details["fact"]
    assert nights.audit(run).jobs[0].lacks_history


def test_swallowed_errors_are_graded_by_their_cause(nights):
    suite = Suite(name="sample", gpus=0, skips=Skips(expected_causes=("CUDAError: *NOT_SUPPORTED*",)))
    skips = {
        "typo": raising("skipped", "AttributeError"),
        "other": raising("skipped", "CUDAError", "OUT_OF_MEMORY"),
        "expected": raising("skipped", "CUDAError", "CUDA_ERROR_NOT_SUPPORTED"),
        "optional": raising("skipped", "ModuleNotFoundError"),
    }
    found = [each for each in nights.audit(nights.add(skips, suite=suite)).findings if each.rule == "swallowed-error"]
    assert [(each.severity, each.tests) for each in found] == [
        ("high", ("tests/test_a.py::typo",)),
        ("medium", ("tests/test_a.py::other",)),
    ]
    assert found[0].evidence.handled == (Handled("AttributeError", "boom", "tests/helpers.py", 41),)
    assert found[0].key != found[1].key


def test_environments_of_a_run_are_compared_where_the_device_is_the_same(nights):
    meaning = Meaning(reason="not for us", inapplicable="another product")
    suite = Suite(name="sample", gpus=0, skips=Skips(meaning=(meaning,)))
    nowhere = {"idle": "skipped: requires 2 GPUs", "never": "skipped: not for us"}
    passing = {"x": "passed", "absent": "passed", "true": "passed"} | nowhere
    lacking = {"x": "skipped: no header", "true": "skipped: requires compute capability 10.0"} | nowhere
    run = nights.add(lacking, env="conda", device="H100", facts=H100, suite=suite)
    assert nights.flagged(run, without=()) == {"never-runs": {"x", "true", "idle"}}
    nights.add_job(run, passing, env="wheel", device="H100", facts=H100, suite=suite)
    nights.add_job(run, lacking, env="other", device="T4", suite=suite)
    nights.add_job(run, lacking, env="narrowed", device="H100", partial=True, suite=suite)
    assert nights.flagged(run, without=()) == {"mode-gap": {"x", "absent"}, "never-runs": {"idle"}}
    findings = nights.audit(run).findings
    assert {(f.environment, *f.evidence.details["passes_in"]) for f in findings if f.rule == "mode-gap"} == {
        ("conda", "wheel")
    }
    assert "a second GPU" in {finding.evidence.details.get("unlock") for finding in findings}


def test_tests_that_the_user_left_out_are_not_said_to_run_nowhere(nights):
    outcomes = {"x": "passed", "asked": "skipped: no", "other": "deselected", "tests/test_b.py": "skipped: no"}
    assert nights.flagged(nights.add(outcomes, partial=True), without=()) == {"never-runs": {"asked"}}
    assert nights.flagged(nights.add(outcomes), without=()) == {"never-runs": {"asked", "other", "tests/test_b.py"}}


def test_flaky_needs_the_same_lock(nights):
    nights.add({"x": "passed"}, source={"a.txt": "1"})
    assert "flaky" in nights.flagged(nights.add({"x": "failed"}, source={"a.txt": "1"}))
    assert nights.flagged(nights.add({"x": "passed"}, source={"a.txt": "1"})) == {"flaky": {"x"}}
    assert "flaky" not in nights.flagged(nights.add({"x": "failed"}, source={"a.txt": "2"}))


def test_an_incomplete_job_is_a_finding_that_no_waiver_covers(nights):
    nights.write_waivers('[[waiver]]\nsuite = "*"\nwhy = "all"\nexpires = 2999-01-01')
    cut = {"status": Status.INCOMPLETE, "detail": "killed after 31 s"}
    first, second = (nights.add({"x": "not-run", "y": "passed"}, **cut) for _ in range(2))
    assert nights.flagged(second) == {"incomplete": {"x"}}
    assert [nights.finding(run, "incomplete").state for run in (first, second)] == ["new", "ongoing"]
    assert audit_exit_code(nights.audit(second)) == 3


def test_evidence_names_the_change_and_how_to_undo_it(nights):
    def facts(numpy, driver):
        return {"packages": {"numpy": numpy}, "driver": driver, "env": {"CUDA_HOME": None}}

    good = nights.add({"x": "passed"}, facts=facts("2.4", "580"))
    bad = nights.add({"x": "skipped: no"}, facts=facts("2.5", "580"))
    later = nights.add({"x": "skipped: no"}, facts=facts("2.5", "590"))
    first, again = nights.finding(bad, "new-skip"), nights.finding(later, "new-skip")
    assert (first.state, again.state, first.key) == ("new", "ongoing", again.key)
    assert (again.evidence.baseline_run.id, again.evidence.first_run.id) == (good.id, bad.id)
    assert again.evidence.differences == (Difference("packages.numpy", "2.4", "2.5"),)
    assert again.evidence.rerun == "pip install numpy==2.4 && pytest tests/test_a.py::x"


def test_the_rerun_of_a_built_environment_is_a_farm_run(nights):
    suite = Suite(name="cuda_core", gpus=0)
    nights.add({"x[1]": "passed"}, facts={"packages": {"cuda-core": "1.0.1"}}, suite=suite)
    run = nights.add({"x[1]": "skipped"}, facts={"packages": {"cuda-core": "1.1.0"}}, suite=suite)
    rerun = nights.finding(run, "new-skip").evidence.rerun
    assert rerun == "farm run --suite cuda_core --backend native --with cuda-core==1.0.1 -- tests/test_a.py::x"


def test_a_finding_is_new_again_when_another_test_joins_it(nights):
    nights.add({"x": "passed", "y": "passed"})
    nights.add({"x": "skipped: no", "y": "passed"})
    run = nights.add({"x": "skipped: no", "y": "skipped: no"})
    finding = nights.finding(run, "new-skip")
    assert (finding.state, finding.evidence.joined) == ("new", ("tests/test_a.py::y",))
    assert finding.summary == "2 tests that passed in run 2 or before are skipped: no"
    nights.write_waivers('[[waiver]]\nsuite = "*"\ntests = "*y"\nwhy = "known"\nexpires = 2999-01-01')
    assert [found.state for found in nights.audit(run).findings if found.alarming] == ["ongoing"]


def test_an_explanation_lasts_as_long_as_its_finding(nights):
    handled = Handled("AttributeError", "no such thing", "tests/helpers.py", 41)
    nights.add({"x": "passed"})
    attach_explanation(nights.farm, nights.finding(nights.add({"x": "skipped: no"}), "new-skip"), [handled])
    assert nights.finding(nights.add({"x": "skipped: no"}), "new-skip").evidence.handled == (handled,)
    nights.add({"x": "passed"})
    assert nights.finding(nights.add({"x": "skipped: no"}), "new-skip").evidence.handled == ()


def test_one_broken_helper_in_eight_environments_is_one_problem(nights):
    for outcome in ("passed", "skipped: requires compute capability 9.0"):
        run = nights.add({"x": outcome}, env="0", facts=H100)
        for number in range(1, 8):
            nights.add_job(run, {"x": outcome}, env=str(number), facts=H100)
    findings = nights.audit(run).findings
    (problem,) = fold(findings)
    assert (len(problem.environments), problem.rules) == (8, ["new-skip", "contradicted", "never-runs"])
    assert len({finding.key for finding in findings}) == 24


@pytest.mark.parametrize(
    ("template", "groups"),
    [
        ("skipped: <Stream at 0x7f3a2c00{n}0> is unusable", 1),
        ("skipped: no /tmp/pytest-of-ci/pytest-{n}/a.cubin", 1),
        (r"skipped: no C:\Users\ci\AppData\Local\Temp\x{n}\a.cubin", 1),
        ("skipped: dtype {parameter} is unsupported", 1),
        ("failed: assert 0.{n} == 1\n  more about {parameter}", 1),
        ("skipped: requires CUDA 13.{n}", 4),
        ("skipped: {parameter}", 4),
    ],
)
def test_reasons_that_differ_only_by_accident_share_a_shape(template, groups):
    parameters = ["float16", "int8", "half", "bool"]
    outcomes = {f"x[{each}-big]": template.format(n=n, parameter=each) for n, each in enumerate(parameters)}
    assert len(set(shapes_of(as_results(outcomes)).values())) == groups


def test_a_parameter_that_meets_a_reason_by_chance_leaves_it_whole():
    outcomes = {f"x[{count}]": "skipped: needs 2 GPUs" for count in range(5)}
    assert set(shapes_of(as_results(outcomes)).values()) == {"needs 2 GPUs"}


def test_a_key_outlives_an_address(nights):
    nights.add({"x": "passed"})
    first, second = (nights.add({"x": f"skipped: bad handle 0x7f3a2c00{n}0"}) for n in (1, 2))
    assert nights.finding(first, "new-skip").key == nights.finding(second, "new-skip").key


def test_cuda_cores_honest_causes_raise_nothing_but_a_typo_does(nights):
    lacks = "type object 'CUdevice_attribute' has no attribute 'CU_DEVICE_ATTRIBUTE_{}_SUPPORTED'"
    skips = {
        "driver": raising("skipped", "RuntimeError", "WorkqueueResource requires CUDA driver 13.1 or newer (13.0.0)"),
        "one_gpu": raising("skipped", "ValueError", "device_id must be within [0, 1), got 1"),
        "bfloat16": raising("skipped", "BufferError", "DLPack only supports signed/unsigned integers"),
        "cuda_12": raising("skipped", "AttributeError", lacks.format("HOST_MEMORY_POOLS")),
        "typo": raising("skipped", "AttributeError", lacks.format("HOST_MEMORY_POOL")),
    }
    run = nights.add(skips, suite=load_suite("cuda_core", nights.folder))
    assert nights.flagged(run) == {"swallowed-error": {"typo"}}
