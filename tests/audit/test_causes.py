"""One cause is one problem, and two causes never are."""

from dataclasses import replace

import pytest

from orchestrator.audit.findings.causes import with_problems
from orchestrator.audit.findings.grouping import by_gravity, fold
from orchestrator.model.errors import NotFound
from orchestrator.model.findings import Culprit, CulpritKind, Difference, Evidence, Finding, Handled, Severity, State
from orchestrator.model.suite import Suite
from orchestrator.service.findings.settlements import find_findings
from tests.support.dashboard import Stocked

NUMPY, CUPY = Difference("packages.numpy", "1", "2"), Difference("packages.cupy", "1", "2")
REVISION, HOME = Difference("revision", "a", "b"), Difference("env.CUDA_HOME", "/cuda", None)


def finding(topic, *changes, env="e", suite="s", reason="", count=1, raised=None, culprit=None):
    culprits = (Culprit(CulpritKind.COMMIT, "good", culprit),) if culprit else ()
    evidence = Evidence(differences=changes, raised=raised and Handled(*raised), culprits=culprits)
    tests = tuple(f"t.py::{topic}{number}" for number in range(count))
    return Finding(f"{topic}-{env}", "new-skip", Severity.HIGH, State.NEW, suite, env, reason, tests, evidence)


def problems(*findings):
    return fold(with_problems(by_gravity(findings)))


def both(first, second):
    return finding("a", raised=first), finding("b", raised=second)


@pytest.mark.parametrize(
    ("findings", "kind"),
    [
        ([finding("a", NUMPY), finding("b", NUMPY, suite="other")], "change"),
        ([finding("a", HOME), finding("b", HOME, Difference("libraries.nvvm.found_via", "x", "y"))], "change"),
        ([finding("a", NUMPY), finding("b", NUMPY, CUPY, reason="NumPy is too new")], "change"),
        ([finding("a", NUMPY), finding("b", NUMPY, CUPY, raised=("TypeError", "", "numpy/core.py", 1))], "change"),
        (both(("DumpError", "no 'int'", "net.py", 7), ("DumpError", "no 'type'", "net.py", 7)), "exception"),
        ([finding("a", REVISION, culprit="c1"), finding("b", REVISION, culprit="c1")], "culprit"),
        ([finding("a", NUMPY), finding("a", CUPY, env="f")], "change"),
        ([finding("a"), finding("a", env="f")], "reason"),
    ],
)
def test_one_cause(findings, kind):
    assert [it.cause.kind for it in problems(*findings)] == [kind]


@pytest.mark.parametrize(
    "findings",
    [
        [finding("a", REVISION), finding("b", REVISION)],
        [finding("a", NUMPY, REVISION), finding("b", NUMPY, REVISION)],
        [finding("a", NUMPY), finding("b", NUMPY, CUPY, reason="numpydoc is missing")],
        [finding("a", culprit="c1"), finding("a", env="f", culprit="c2")],
        [finding("a", NUMPY, culprit="c1"), finding("b", NUMPY)],
        both(("AssertionError", "", "unittest/case.py", 7), ("AssertionError", "", "unittest/case.py", 7)),
        both(("CUDAError", "OUT_OF_MEMORY", "check.py", 7), ("CUDAError", "NOT_SUPPORTED", "check.py", 7)),
        both(("ImportError", "no 'a'", "load.py", 7), ("ImportError", "no 'b'", "load.py", 7)),
        [finding("a", NUMPY), finding("x", NUMPY), finding("x", HOME, env="f"), finding("b", HOME, env="f")],
    ],
)
def test_two_causes(findings):
    assert len({it.key for it in problems(*findings)}) == 2


def test_the_greatest_loss_comes_first():
    broken = replace(finding("b", count=52), rule="new-failure")
    false_reason = replace(finding("c", count=99), rule="contradicted")
    assert [it.key for it in problems(finding("a"), false_reason, broken)] == ["b", "a", "c"]


def test_a_key_settles_what_was_shown_under_it(nights):
    good = dict.fromkeys("xyz", "passed")
    bad, new = good | {"x": "skipped: one", "y": "failed: two"}, {"packages": {"numpy": "2"}}
    nights.add(good, facts={"packages": {"numpy": "1"}})
    run = nights.add(bad, facts=new)
    skip, failure = (nights.finding(run, rule) for rule in ("new-skip", "new-failure"))

    def named(key, run):
        return {it.rule for it in find_findings(nights.farm, [key], run)[1] if it.alarming}

    assert skip.problem == failure.problem
    assert (named(skip.problem, run), named(skip.topic, run)) == ({"new-skip", "new-failure"}, {"new-skip"})
    client = Stocked(nights.folder).client()
    assert f"farm accept {skip.problem} " in client.get(f"/findings/{skip.problem}").text
    nights.amend(run, {"z": "skipped: three"})
    with pytest.raises(NotFound):
        named(skip.problem, run)
    assert "3 tests in 3 findings share a cause" in client.get(f"/findings/{skip.problem}").text


def test_a_variable_that_the_suite_gains_or_drops_is_a_change(nights):
    def add(outcomes, **variables):
        return nights.add(outcomes, suite=Suite(name="sample", gpus=0, env=variables), facts={"env": variables})

    good, bad = dict.fromkeys("xy", "passed"), {"x": "skipped: one", "y": "failed: two"}
    for before, after, text in (({}, {"A": "1"}, "A absent -> 1"), ({"A": "1"}, {}, "A 1 -> absent")):
        add(good, **before)
        (problem,) = [it for it in fold(nights.audit(add(bad, **after)).findings) if it.lead.alarming]
        assert problem.cause.text == f"{text}, the only recorded change"


def test_a_variable_that_only_one_report_records_is_no_change(nights):
    nights.add({"x": "passed"}, facts={"env": {}})
    run = nights.add({"x": "skipped"}, facts={"env": {"A": "1"}})
    assert nights.finding(run, "new-skip").evidence.differences == ()
