"""A project's life through the plugin's reports and through jobs: moves, deletions, commits, owners and a report."""

import io
import subprocess
import sys
from types import SimpleNamespace

import pytest
from pydantic import TypeAdapter

from orchestrator.config.sweeps import Sweep
from orchestrator.model.baselines import Baseline
from orchestrator.service.findings.audits import audit_run, fold
from orchestrator.service.lookup import find_jobs, find_run
from orchestrator.service.remote.bundle import receive_bundle, write_bundle
from orchestrator.service.runs.imports import Destination, import_report
from orchestrator.service.sweeps.messages import News, news_message
from orchestrator.store import jobs
from tests.support.dashboard import Stocked
from tests.support.farm import Farm, inherited_variables
from tests.support.interpreter import PYTHON
from tests.support.repository import Repository

KEEP = "import pytest\ndef test_keep(): assert len('keep') == 4\n"
OLD = "def test_old(): assert sorted([2, 1]) == [1, 2]\n"
MOVING = "def test_moving(): assert max(1, 2) == 2\n"
DOOMED = "def test_doomed(): assert str(7).isdigit()\n"
SKIP = KEEP.replace("def ", "@pytest.mark.skip(reason='flaky `now` @everyone')\ndef ")
OWNERS = "* @org/all\n/pkg/tests/test_a.py @org/a\n"


def flagged(audit):
    found = (it for it in audit.findings if it.rule != "never-runs")
    return {(it.rule, it.severity, test.partition("::")[2]) for it in found for test in it.tests}


def new_farm(folder):
    folder.mkdir()
    return Stocked(folder)


@pytest.fixture(scope="module")
def life(tmp_path_factory):
    folder = tmp_path_factory.mktemp("life")
    repository = Repository(folder / "lib", "https://bot:hunter2@github.com/org/lib.git")
    variables = {name: it for name, it in inherited_variables().items() if not name.startswith(("GITHUB", "GITLAB"))}
    stocked = new_farm(folder / "farm")

    def record(label, branch="main"):
        command = [sys.executable, "-B", "-m", "pytest", f"--farm-report={folder / label}", "-p", "pytest_cuda_farm"]
        alone = variables | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        subprocess.run([*command, "-pno:cacheprovider"], cwd=repository.folder / "pkg", env=alone, check=True)
        return import_report(stocked.farm, folder / label, None, Destination("lib", "ci", label, branch)).run

    start = {"pkg/pytest.ini": "", "pkg/tests/test_a.py": KEEP + OLD + MOVING + DOOMED, ".github/CODEOWNERS": OWNERS}
    first = repository.commit("Start", start)
    record("first")
    repository.git("branch", "topic")
    edited = {"pkg/tests/test_a.py": SKIP + OLD.replace("test_old", "test_renamed")}
    culprit = repository.commit("Tidy <b>up</b> #1", edited, author="Author Two")
    repository.commit("Move one, add one", {"pkg/tests/test_b.py": MOVING + "def test_later(): assert abs(-1) == 1"})
    last = repository.commit("Reword", {"README": "x"})
    second = record("second")
    repository.git("checkout", "-q", "topic")
    repository.commit("Unrelated", {"NEWS": "x"})
    behind = record("behind", "topic")
    return SimpleNamespace(**locals())


def test_moves_and_deletions_are_judged_as_in_a_job(life):
    assert flagged(audit_run(life.stocked.farm, life.second)) == {
        ("moved", "info", "test_renamed"),
        ("moved", "info", "test_moving"),
        ("vanished", "medium", "test_doomed"),
        ("new-skip", "high", "test_keep"),
    }


def test_a_branch_is_not_blamed_for_what_main_gained(life):
    assert flagged(audit_run(life.stocked.farm, life.behind)) == set()


def test_nor_is_it_against_another_farm(life):
    server, alone = new_farm(life.folder / "server"), new_farm(life.folder / "alone")
    for label in ("first", "second"):
        bundle = io.BytesIO()
        write_bundle(life.stocked.farm, find_run(life.stocked.farm, label), bundle, label=None, branch=None)
        pushed = receive_bundle(server.farm, bundle).run
        assert not receive_bundle(server.farm, bundle).changed
    ours, theirs = audit_run(life.stocked.farm, life.second), audit_run(server.farm, pushed)
    assert [(it.evidence.changes, it.evidence.owners, it.tests) for it in theirs.findings] == [
        (it.evidence.changes, it.evidence.owners, it.tests) for it in ours.findings
    ]
    run = import_report(alone.farm, life.folder / "behind", None, Destination("lib", "ci", branch="topic")).run
    with alone.farm.database.read() as connection:
        commits = jobs.checkout_of(connection, find_jobs(alone.farm, run)[0].id).commits

    def against(**asked):
        answer = server.client().get("/api/baseline", params={"suite": "lib", "env": "ci", "named": True, **asked})
        return flagged(audit_run(alone.farm, run, [TypeAdapter(Baseline).validate_python(answer.json()["baseline"])]))

    assert against() and not against(commits=",".join(commits))


def test_a_finding_names_its_commits_and_owners(life):
    audit = audit_run(life.stocked.farm, life.second)
    evidence = audit.findings[0].evidence
    assert (evidence.changes.good, evidence.changes.bad, evidence.changes.complete) == (life.first, life.last, True)
    assert [it.subject for it in evidence.changes.commits] == ["Tidy <b>up</b> #1", "Reword", "Move one, add one"]
    assert evidence.owners == ("@org/a",)
    page = life.stocked.client().get(f"/findings/{audit.findings[0].key}").text
    assert f'href="https://github.com/org/lib/commit/{life.culprit}"' in page
    assert "Tidy &lt;b&gt;up" in page and "@org/a" in page
    news = News(life.second, [it.job for it in audit.jobs], fold(audit.findings))
    message = news_message(Sweep(name="night", cron="0 2 * * *"), news, None).body
    assert all(part in message for part in (f"lib at {life.last[:7]}", life.culprit[:7], "Author Two", "@org/a"))
    assert "hunter2" not in (life.folder / "second").read_text()


def test_the_bug_report_and_its_issue(life):
    farm, key = Farm(life.stocked.folder), audit_run(life.stocked.farm, life.second).findings[0].key
    farm.command("issue", key, "--url", "https://example.com/issues/9", "--by", "me")
    report = farm.command("issue", key).stdout
    assert report == life.stocked.client().get(f"/api/findings/{key}/report").text
    assert "`` flaky `now` @everyone ``" in report and "`Tidy <b>up</b> #1` by Author Two" in report
    assert all(it in report for it in ("tests/test_a.py::test_keep", "```sh", "<https://example.com/issues/9>"))
    assert "issue: https://example.com/issues/9" in farm.command("audit", "second", expect=1).stdout
    farm.command("issue", key, "--clear")
    assert "example.com" not in farm.command("issue", key).stdout


@pytest.mark.long
@pytest.mark.parametrize("kind", ["path", "git"])
def test_jobs_know_their_commits_too(farm, kind):
    repository = Repository(farm.folder / "lib", "git@gitlab.com:org/lib.git")
    repository.commit("Start", {"pkg/tests/test_a.py": KEEP, "CODEOWNERS": OWNERS})
    source = {"path": 'path = "lib/pkg"', "git": f'git = "{repository.folder.as_uri()}"\nsubdir = "pkg"'}[kind]
    farm.write("lib.toml", f'name = "lib"\ngpus = 0\n[source]\n{source}\n[pytest]\nargs = ["tests"]\nworkers = 0')
    run = "run", "--suite", "lib.toml", "--python", PYTHON, "--env", "here"
    farm.command(*run)
    culprit = repository.commit("Skip it", {"pkg/tests/test_a.py": SKIP})
    last = repository.commit("Reword", {"README": "x"})
    said = farm.command(*run, expect=1).stdout
    assert f"commit {last[:7]}" in said and f'2 commits, 1 touching its files: {culprit[:7]} "Skip it"' in said
    evidence = farm.document("audit", expect=1)["findings"][0]["evidence"]
    assert evidence["owners"] == ["@org/a"]
    link = f"https://gitlab.com/org/lib/-/commit/{culprit}" if kind == "path" else None
    assert evidence["changes"]["commits"][0]["url"] == link
