"""Failures without an earlier pass, and passes and skips that hide something."""

import pytest

from orchestrator.config.files import validate
from orchestrator.model.results import Cause, Outcome, Result
from orchestrator.model.suite import Suite
from pytest_cuda_farm.journal import FORCED_PASS, ResultRecord, followed_by
from pytest_cuda_farm.outline import Caught, SkippedSubtest, Subtests, Work

KEEP = {"keep": "passed"}
FAILS = KEEP | {"x": "failed: boom"}


@pytest.mark.parametrize("branch", ["main", "topic"])
@pytest.mark.parametrize("before", [{}, {"x": "skipped"}, {"x": "xfailed"}])
def test_a_failure_without_a_pass_is_open_until_it_is_accepted(nights, before, branch):
    nights.add(KEEP | before)
    for _ in range(3):
        run = nights.add(FAILS, branch=branch)
        assert nights.flagged(run) == {"new-failure": {"x"}}
    assert nights.finding(run, "new-failure").summary == "1 test has started to fail: boom"
    nights.accept(run, "new-failure")
    assert nights.flagged(run) == nights.flagged(nights.add(FAILS, branch=branch)) == {}


def test_a_failure_as_old_as_the_history_is_not_new(nights):
    assert [nights.flagged(nights.add(FAILS, branch=branch)) for branch in ("main", "main", "topic")] == [{}] * 3


def test_an_accepted_skip_that_turns_into_a_failure_is_new(nights):
    nights.add(KEEP | {"x": "passed"})
    nights.accept(nights.add(KEEP | {"x": "skipped"}), "new-skip")
    assert nights.flagged(nights.add(FAILS)) == {"new-failure": {"x"}}


@pytest.mark.parametrize("known", [{}, {"b.py::y": "skipped"}, {"b.py": "skipped"}])
def test_a_module_without_a_pass_that_breaks_in_collection_is_a_new_failure(nights, known):
    nights.add(KEEP | known)
    for _ in range(2):
        run = nights.add(KEEP | {"b.py": "error: boom"})
        assert nights.flagged(run) == {"new-failure": set(known or ["b.py"])}
    nights.accept(run, "new-failure")
    assert nights.flagged(nights.add(KEEP | {"b.py": "error: boom"})) == {}


@pytest.mark.parametrize(("known", "open_reasons"), [(["Type*"], ["OSError: leak"]), (["Type*", "OSError*"], [])])
def test_a_known_message_hides_no_second_failure(nights, known, open_reasons):
    entries = [{"tests": "*::x", "why": "upstream", "message": message} for message in known]
    suite = validate({"name": "sample", "gpus": 0, "known_failure": entries}, Suite, "sample.toml")
    both = followed_by(ResultRecord("x", "failed", "TypeError: no"), ResultRecord("x", "error", "OSError: leak"))
    nights.add({"x": "failed: TypeError: no"}, suite=suite)
    audit = nights.audit(nights.add({"x": f"failed: {both.reason}"}, suite=suite))
    assert [finding.reason for finding in audit.findings if finding.severity == "high"] == open_reasons
    assert any(use.failed for _, use in audit.known) == (not open_reasons)


def test_a_forced_pass_is_high_without_history(nights):
    run = nights.add({"x": f"passed: {FORCED_PASS}KeyError", "y": "passed: Passed on try 2, after: KeyError"})
    assert nights.flagged(run) == {"forced-pass": {"x"}}
    assert nights.finding(run, "forced-pass").severity == "high"


def subtests(ran, skipped, cause=None):
    skips = tuple(SkippedSubtest(id, "no halves", cause=cause) for id in skipped)
    return {"x": Result("x", Outcome.PASSED, work=Work(subtests=Subtests(len(ran), len(skips), tuple(ran), skips)))}


@pytest.mark.parametrize(("ran", "skipped"), [("", "abc"), ("a", "bc"), ("ac", "b"), ("ade", "bc"), ("A", "BC")])
def test_subtests_that_start_to_skip_are_open_until_accepted(nights, ran, skipped):
    assert nights.flagged(nights.add(subtests("ab", "c"))) == {}
    for _ in range(2):
        run = nights.add(subtests(ran, skipped))
        assert nights.flagged(run) == {"skipped-subtests": {"x"}}
    nights.accept(run, "skipped-subtests")
    assert nights.flagged(nights.add(subtests(ran, skipped))) == {}


@pytest.mark.parametrize(("ran", "skipped"), [("ab", "c"), ("ab", "cd"), ("a", "c"), ("abc", ""), ("AB", "C")])
def test_subtests_that_are_added_removed_or_renamed_are_no_loss(nights, ran, skipped):
    nights.add(subtests("ab", "c"))
    assert nights.flagged(nights.add(subtests(ran, skipped))) == {}


@pytest.mark.parametrize(
    "result",
    [
        Result("x", Outcome.SKIPPED, "no surface", Cause("AssertionError", "assert 4 == 5")),
        Result("x", Outcome.SKIPPED, "no surface", Cause("Failed", "DID NOT RAISE")),
        Result("x", Outcome.SKIPPED, "no surface", work=Work(caught=(Caught("AssertionError", "", "a.py", 3),))),
        subtests("a", "b", cause=("AssertionError", "assert 4 == 5", None))["x"],
    ],
)
def test_a_failed_check_that_becomes_a_skip_is_high_without_history(nights, result):
    assert nights.finding(nights.add({"x": result}), "swallowed-error").severity == "high"
