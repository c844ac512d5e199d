"""A suite's known failures stay in view, fail nothing, and hide nothing else."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest

from orchestrator.cli.output.ci_formats import FORMATS
from orchestrator.cli.output.wording import caveats
from orchestrator.config.files import validate
from orchestrator.model.errors import BadInput
from orchestrator.model.expectations import fits
from orchestrator.model.job import Status
from orchestrator.model.suite import Suite
from orchestrator.service.findings.audits import audit_exit_code, run_exit_code
from orchestrator.service.findings.settlements import accept_findings
from orchestrator.service.views.documents.audits import audit_document
from tests.support.farm import Farm
from tests.support.nights import full_id

OLD, NEW = ({"packages": {"numpy": version, "ml-dtypes": "0.6"}} for version in ("2.3.5", "2.10.1"))
WHY = "NumPy <b>dropped</b> it"


def suite(**changes):
    entry = {"tests": "*::x", "why": WHY, "message": "TypeError*", "when": {"packages": {"numpy": ">=2.4"}}}
    return validate({"name": "sample", "gpus": 0, "known_failure": [entry | changes]}, Suite, "sample.toml")


@pytest.mark.parametrize(
    ("changes", "outcome", "facts", "exit_code"),
    [
        ({}, "failed: TypeError: no", NEW, 0),
        ({}, "failed: TypeError: no", OLD, 1),
        ({}, "failed: TypeError: no", {}, 1),
        ({}, "failed: assert 0", NEW, 1),
        ({}, "crashed", NEW, 1),
        ({}, "skipped: TypeError: no", NEW, 1),
        ({}, "xfailed: TypeError: no", NEW, 1),
        ({"message": "*"}, "crashed", NEW, 0),
        ({"message": "*second line*"}, "failed: first\nsecond line", NEW, 0),
        ({"tests": ["*::y"]}, "failed: TypeError: no", NEW, 1),
        ({"when": {}}, "error: TypeError: no", {}, 0),
        ({"when": {"packages.ML_dtypes": "<1"}}, "failed: TypeError: no", NEW, 0),
    ],
)
def test_an_entry_covers_only_its_failure_under_its_condition(nights, changes, outcome, facts, exit_code):
    nights.add({"x": "passed"}, suite=suite(**changes), facts=OLD)
    audit = nights.audit(nights.add({"x": outcome}, suite=suite(**changes), facts=facts))
    assert (audit_exit_code(audit), run_exit_code(audit)) == (exit_code, exit_code)
    assert any(use.failed for _, use in audit.known) == (exit_code == 0)


def test_a_known_failure_leaves_its_neighbour_open_and_is_no_waiver(nights):
    nights.add({"x": "passed", "y": "passed"}, suite=suite(), facts=OLD)
    run = nights.add(dict.fromkeys("xy", "failed: TypeError: no"), suite=suite(), facts=NEW)
    document = audit_document(nights.audit(run))
    assert document["exit_code"] == 1
    assert [(it["tests"], it["severity"], it["waived"], it["known"]) for it in document["findings"]] == [
        ([full_id("y")], "high", False, None),
        ([full_id("x")], "info", False, WHY),
    ]


def test_it_covers_neither_an_incomplete_job_nor_a_later_skip(nights):
    run = nights.add({"x": "failed: TypeError"}, suite=suite(), facts=NEW, status=Status.INCOMPLETE)
    assert run_exit_code(nights.audit(run)) == 3
    assert nights.flagged(nights.add({"x": "skipped: broken"}, suite=suite(), facts=NEW)) == {"silenced-failure": {"x"}}


@pytest.mark.parametrize(("tests", "exit_code"), [("tests/test_a.py::*", 1), ("tests/test_a.py", 0)])
def test_a_collection_error_is_known_only_under_its_own_id(nights, tests, exit_code):
    job = {"suite": suite(tests=tests), "facts": NEW}
    nights.add({"x": "passed"}, **job)
    assert audit_exit_code(nights.audit(nights.add({"tests/test_a.py": "error: TypeError"}, **job))) == exit_code
    assert nights.audit(nights.add({"x": "passed"}, **job)).known[0][1].passed == (full_id("x"),)


@pytest.mark.parametrize(
    ("tests", "job", "reported"),
    [
        (["*::x[1]", "*::y"], {"facts": NEW}, ["x[1]"]),
        (["*::x[1]"], {"facts": NEW, "partial": True}, ["x[1]"]),
        (["*::x[1]"], {"facts": OLD}, []),
        (["*::x*"], {"facts": NEW}, ["x[1]"]),
        (["*::x*"], {"facts": NEW, "partial": True}, []),
        (["tests/*"], {"facts": NEW}, []),
    ],
)
def test_a_pattern_under_which_nothing_fails_is_reported(nights, tests, job, reported):
    audit = nights.audit(nights.add({"x[1]": "passed", "y": "failed: TypeError"}, suite=suite(tests=tests), **job))
    assert [test for _, use in audit.known for test in use.passed] == list(map(full_id, reported))
    assert any("now passes" in caveat for caveat in caveats(audit)) == bool(reported)


def test_another_message_is_a_new_failure_until_it_is_accepted(nights):
    def audit(x):
        return nights.audit(nights.add({"x": x, "y": "failed: old"}, suite=suite(tests="*"), facts=NEW))

    assert audit_exit_code(audit("failed: TypeError: no")) == 0
    for state in ("new", "ongoing"):
        latest = audit("failed: OSError: gone")
        (found,) = audit_document(latest)["findings"]
        assert (found["rule"], found["severity"], found["state"]) == ("new-failure", "high", state)
        assert (found["tests"], found["reason"]) == ([full_id("x")], "OSError: gone")
    accept_findings(nights.farm, latest.run, latest.findings, "meant", "me")
    assert audit("failed: OSError: gone").findings == []


@pytest.mark.parametrize(
    ("results", "partial", "unused"),
    [
        ({"y": "passed"}, False, True),
        ({"y": "passed"}, True, False),
        ({"x": "skipped: no"}, False, False),
        ({"tests/test_a.py": "skipped: no"}, False, False),
    ],
)
def test_a_pattern_that_names_no_test_is_reported(nights, results, partial, unused):
    audit = nights.audit(nights.add(results, suite=suite(), facts=NEW, partial=partial))
    assert any("unused: no test matches *::x" in caveat for caveat in caveats(audit)) == unused


def test_every_format_says_what_is_known_and_what_passes(nights):
    run = nights.add({"x": "failed: TypeError", "y": "passed"}, suite=suite(tests=["*::x", "*::y"]), facts=NEW)
    texts = {name: render(nights.audit(run)) for name, render in FORMATS.items()}
    assert f"### 1 known failure of sample in gpu\n\n`{WHY}`" in texts["markdown"]
    assert f"::notice title=1 known failure of sample in gpu::{WHY}%0A{full_id('x')}" in texts["github"]
    assert all(f"now passes: {full_id('y')}" in texts[name] for name in ("markdown", "github"))
    junit = ElementTree.fromstring(texts["junit"].encode())
    assert junit.find(f".//testcase[@name='known failure {full_id('x')}']/skipped").get("message") == WHY
    assert junit.find("testsuite").get("failures") == "0"
    assert [(row["rule"], row["reason"], row["test"]) for row in csv.DictReader(io.StringIO(texts["csv"]))] == [
        ("known-failure", WHY, full_id("x")),
        ("known-failure-passes", WHY, full_id("y")),
    ]


@pytest.mark.parametrize(
    ("wanted", "value", "expected"),
    [
        (">=2.4", "2.10.0", True),
        (">=2.4", "2.4.0.dev0+git1", True),
        (">=2.4.0rc2", "2.4.0rc1", False),
        (">=2.4, <2.5", "2.5.0", False),
        ("<590", "580.178.04", True),
        ("!=2.4.*", "2.4.6", False),
        ("<2", None, False),
        (">=12", "present", False),
        (">log", ">log", True),
    ],
)
def test_ranges_compare_versions(wanted, value, expected):
    assert fits(wanted, value) is expected


@pytest.mark.parametrize(
    ("changes", "naming"),
    [
        ({"when": {"packages.numpy": "=>2.4"}}, r"known_failure\[1\].when: packages.numpy should be a range"),
        ({"when": {"package.numpy": "2.*"}}, "did you mean packages.numpy"),
        ({"tests": []}, r"known_failure\[1\].tests"),
        ({"why": " "}, r"known_failure\[1\].why"),
    ],
)
def test_a_bad_entry_is_refused_by_name(changes, naming):
    with pytest.raises(BadInput, match=naming):
        suite(**changes)


def test_a_run_with_a_known_failure_is_green_and_says_why(tmp_path):
    farm = Farm(tmp_path)
    entry = '[[known_failure]]\ntests = "*::test_x"\nwhy = "Reported upstream"\nwhen = { python = ">=3" }'
    farm.write_suite("def test_x(): assert 0", f"workers = 0\n{entry}")
    first = farm.run_sample().stdout
    said = "1 known failure of sample in local: Reported upstream\n  - tests/test_sample.py::test_x"
    assert all(said in text for text in (first, farm.command("audit").stdout, farm.command("show").stdout))
    assert [(test["outcome"], test["known"]) for test in farm.only_job()["tests"]] == [("failed", "Reported upstream")]
    farm.write("sample/tests/test_sample.py", "def test_x(): assert 1")
    second = farm.run_sample().stdout
    assert "now passes: tests/test_sample.py::test_x" in second
    assert ("What to try next" in first, "What to try next" in second) == (True, False)


def test_an_import_takes_those_of_the_built_in_suite(tmp_path):
    farm = Farm(tmp_path)
    test = "cudapy/test_caching.py::CUDAAndCPUCachingTest::test_cpu_and_cuda_reuse"
    failure = {
        "outcome": "failed",
        "crash": {"path": "case.py", "lineno": 1, "message": "AssertionError: 0 != 1 : Counter()"},
    }
    farm.write("report.json", json.dumps({"tests": [{"nodeid": test, "outcome": "failed", "call": failure}]}))
    farm.write("facts.json", json.dumps({"simulator": False, "packages": {"numba": "0.68.0"}}))
    farm.command("import", "report.json", "--suite", "numba_cuda", "--env", "ci", "--facts", "facts.json")
    (job,) = farm.document("audit", expect=None)["jobs"]
    assert [use["failed"] for use in job["known_failures"] if use["failed"]] == [[test]]
