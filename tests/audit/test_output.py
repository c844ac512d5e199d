"""What people and CI read: users' text stays text, and the commands fit together."""

import csv
import io
import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from orchestrator.cli.output.audit import print_audit
from orchestrator.cli.output.ci_formats import as_csv, github, junit, markdown
from orchestrator.service.views.documents.audits import audit_document

REASON = "=1+1 <b>`x`</b> [link](http://example.com) @team 100%\n::error::second\x1b[31m\x00\ufffe"
TEST = "x[</details>|``,*a*]"


@pytest.fixture
def audit(nights):
    nights.add({TEST: "passed"}, env="<i>gpu</i>,x")
    return nights.audit(nights.add({TEST: f"skipped: {REASON}"}, env="<i>gpu</i>,x", branch="**b**"))


def test_markdown_renders_no_markup_of_the_users(audit):
    html = MarkdownIt().render(markdown(audit))
    assert "&lt;b&gt;`x`&lt;/b&gt; [link]" in html and "|``,*a*]" in html
    assert not re.search("<[abi][ >]|<em>|<strong>b<", html) and html.count("</details>") == 1


def test_a_problem_is_one_workflow_command(audit):
    (line,) = github(audit).splitlines()
    assert line.startswith("::error title=new-skip%3A sample in <i>gpu</i>%2Cx::1 test")
    assert "100%25" in line and "\x1b" not in line


def test_junit_parses_and_fails_only_for_high_findings(audit):
    (suite,) = ElementTree.fromstring(junit(audit))
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert TEST in suite.find("testcase/failure").text


def test_no_cell_of_the_csv_is_a_formula(audit):
    first, _ = csv.DictReader(io.StringIO(as_csv(audit)))
    assert first["reason"].startswith("'=1+1") and first["test"].endswith(TEST)


def test_the_terminal_gets_no_escape_and_no_forged_line(audit, capsys):
    print_audit(audit)
    printed = capsys.readouterr().out
    assert r"second\x1b[31m" in printed and TEST in printed
    assert not re.search(r"^\s*::", printed, re.MULTILINE)


def test_many_tests_are_counted_by_file(nights, capsys):
    tests = [f"f{file:02}.py::test_{n}" for file in range(12) for n in range(file + 1)]
    nights.add(dict.fromkeys(tests, "passed"))
    print_audit(nights.audit(nights.add(dict.fromkeys(tests, "skipped: why"))))
    listed = re.findall("^  - (.*)", capsys.readouterr().out, re.MULTILINE)
    assert listed[:2] == ["f00.py::test_0", "f11.py: 12 tests, such as test_0"]
    assert listed[9:] == ["9 tests in 3 more files"]


def test_every_high_problem_is_printed_with_its_reason(nights, capsys):
    skipped = {f"test_{n}": f"skipped: excuse {n}." for n in range(25)}
    nights.add(dict.fromkeys(skipped, "passed"))
    print_audit(nights.audit(nights.add(skipped)), under_job_table=True)
    printed = capsys.readouterr().out
    assert all(f"excuse {n}." in printed for n in range(25))


def test_the_document_is_plain_json(audit):
    document = audit_document(audit)
    assert json.loads(json.dumps(document)) == document
    assert document["findings"][0]["reason"] == REASON


def test_a_hidden_fault_fails_the_run_until_it_is_settled(farm):
    farm.write_suite("def test_keep(): pass\ndef test_ipc(): pass")
    assert "No history" in farm.run_sample().stdout
    farm.write_suite("""
        import pytest
        def test_keep(): pass
        def test_ipc():
            try: pytest.no_such_thing
            except Exception: pytest.skip("IPC is unsupported")
    """)
    printed = farm.run_sample(expect=1).stdout
    assert all(
        text in printed for text in ("IPC is unsupported", "::test_ipc", "AttributeError at tests/test_sample.py:4")
    )
    keys = {finding["rule"]: finding["key"] for finding in farm.document("audit", expect=1)["findings"]}
    farm.command("accept", keys["new-skip"], "--why", "dropped")
    farm.command("waive", keys["swallowed-error"], "--why", "soon", "--expires", "30d")
    assert "waived" in farm.command("audit", "--rebuild").stdout
    assert "passed -> skipped, 1 test" in farm.command("diff", "1", "2").stdout
    assert [seen["outcome"] for seen in farm.document("history", "ipc")["results"]] == ["skipped", "passed"]
    assert "1 of 2 tests ran" in farm.command("coverage").stdout
