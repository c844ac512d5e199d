"""The line of a checkout on which a finding is put, and what `farm check` says where git can't help."""

import json

import pytest

from orchestrator.cli.output.ci_formats import FORMATS
from orchestrator.environments.sources.git import GitRefusal, checkout_of
from orchestrator.investigate.annotations import Change
from orchestrator.investigate.check import copy_base
from orchestrator.investigate.lint import LintFinding, LintReport
from orchestrator.investigate.lint.sarif import sarif_document
from orchestrator.model.errors import BadInput
from orchestrator.model.findings import Difference, Evidence, Finding, Severity, State
from orchestrator.service.investigations.annotations import annotated_here
from tests.support.nights import Nights, full_id
from tests.support.repository import Repository

TEST, HELPERS, PROJECT = "sub dir/tests/test_a.py", "sub dir/tests/helpers.py", "sub dir/pyproject.toml"
FILES = {
    TEST: """import pytest
from helpers import has_feature

@pytest.mark.skipif(not has_feature(), reason="no feature")
def test_a():
    assert 1

def test_b():
    assert 2
""",
    HELPERS: "LIMIT = 1\ndef unrelated():\n    return 0\ndef has_feature():\n    return LIMIT > 0\n",
    PROJECT: 'docs = [\n  "NumPy",\n]\ntest = [\n  "lz4",\n  "numpy>=2",\n  "other",\n]\n',
}
DROPPED = (Difference("packages.lz4", "4", None), Difference("packages.numpy", "2", None))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("annotated") / "repository")
    repository.commit("Start", FILES)
    return repository


@pytest.mark.parametrize(
    ("edits", "test", "line", "differences", "place"),
    [
        ([], "test_a", 4, (), (TEST, 4)),
        ([], "test_b", None, (), (TEST, 8)),
        ([("return 0", "return 1")], "test_b", None, (), (TEST, 8)),
        ([("def test_b", "@pytest.mark.slow\n@pytest.mark.skip\ndef test_b")], "test_b", 8, (), (TEST, 9)),
        ([("    assert 2", "    pytest.skip()\n    assert 2")], "test_b", 9, (), (TEST, 9)),
        ([("assert 1", "assert 3"), ("return 0", "return 1"), ("> 0", "> 1")], "test_a", 4, (), (HELPERS, 5)),
        ([("LIMIT = 1", "LIMIT = 0")], "test_a", 4, (), (HELPERS, 1)),
        ([('  "NumPy",\n', ""), ('  "lz4",', '  "x",'), ('  "numpy>=2",\n', "")], "test_a", 4, DROPPED, (PROJECT, 4)),
        ([('  "numpy>=2",\n', ""), ("assert 1", "assert 3")], "test_a", 4, DROPPED, (PROJECT, 6)),
        ([("def test_a():\n    assert 1\n\n", "")], "test_a", None, (), (TEST, 5)),
        ([("docs = [", 'addopts = "-k not test_b"\ndocs = [')], "test_b", None, (), (PROJECT, 1)),
    ],
)
def test_a_finding_goes_on_the_changed_line_or_else_on_its_test(repository, edits, test, line, differences, place):
    for name, text in FILES.items():
        for old, new in edits:
            text = text.replace(old, new)
        (repository.folder / name).write_text(text)
    evidence = Evidence(differences=differences, location=line and f"tests/test_a.py:{line}")
    tests = (f"tests/test_a.py::{test}[1]",)
    finding = Finding("key", "new-skip", Severity.HIGH, State.NEW, "suite", "here", "needs numpy", tests, evidence)
    assert Change(repository.folder, "HEAD").place_of(finding, []) == place


def test_lints_sarif_starts_at_the_root(repository, monkeypatch):
    monkeypatch.chdir(repository.folder / "sub dir")
    report = LintReport(findings=[LintFinding("tests/test_a.py", 1, "rule", "")])
    assert "'uri': 'sub%20dir/tests/test_a.py'" in str(sarif_document(report, repository.folder))


def test_gits_refusal_is_shown_in_its_own_words(repository, monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "none"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    with pytest.raises(GitRefusal, match=r"safe\.directory"):
        checkout_of(repository.folder / "sub dir")
    assert checkout_of(tmp_path) is None


def test_a_shallow_clone_is_told_to_fetch_more(tmp_path):
    origin = Repository(tmp_path / "origin")
    origin.commit("Start")
    origin.git("checkout", "-b", "change")
    origin.commit("Change")
    origin.git("clone", "--depth=1", "--no-single-branch", origin.folder.as_uri(), tmp_path / "clone")
    for ref, message in {"main": "try origin/main", "origin/main": "shares no.*shallow", "x": "git: .*shallow"}.items():
        with pytest.raises(BadInput, match=message):
            copy_base(tmp_path / "clone", ref, tmp_path / "base")


def test_an_audit_in_a_subfolder_gives_every_format_paths_from_the_root(tmp_path):
    repository, nights = Repository(tmp_path / "repository"), Nights(tmp_path)
    file = full_id("test_x").partition("::")[0]
    repository.commit("Start", {f"sub/{file}": "\n\ndef test_x():\n    assert 1\n"})
    nights.add({"test_x": "passed"})
    audit = nights.audit(nights.add({"test_x": "skipped: no reason"}))
    audit = annotated_here(nights.farm, audit, repository.folder / "sub")
    nights.farm.database.close()
    assert f"file=sub/{file},line=3," in FORMATS["github"](audit)
    assert f'file="sub/{file}" line="3"' in FORMATS["junit"](audit)
    assert f"`sub/{file}:3`" in FORMATS["markdown"](audit)
    (result,) = json.loads(FORMATS["sarif"](audit))["runs"][0]["results"]
    place = {"artifactLocation": {"uri": f"sub/{file}"}, "region": {"startLine": 3}}
    assert (result["level"], result["locations"]) == ("error", [{"physicalLocation": place}])
