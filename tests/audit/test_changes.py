"""The commits behind a finding, the owners of its tests, and what people attach to it."""

import itertools

import pytest

from orchestrator.audit.changes import MAX_LISTED, span_between
from orchestrator.audit.codeowners import CodeOwners
from orchestrator.model.changes import AttachmentKind
from orchestrator.model.errors import BadInput
from orchestrator.model.findings import Culprit, CulpritKind
from orchestrator.model.investigations import Bisection
from orchestrator.service.findings.changes import attach
from orchestrator.store.bisections import put_bisection
from pytest_cuda_farm.source.git import read_log
from tests.support.dashboard import Stocked
from tests.support.nights import Nights
from tests.support.repository import Repository

GITHUB = """
* @everyone
*.js @js # and not @comment
/build/logs/ @logs
docs/* docs@example.com
apps/ @org/apps
**/cache @cache
/apps/free
my\\ dir/ @spaced
!*.js
"""
GITLAB = """
* @everyone
internal/README.md @readme
[Tests][2] @testers
tests/
!/tests/free.py
/tests/gpu/**/*.py @org/gpu/team @@maintainer
^[Docs] @writers
*.md
[TESTS]
/tests/free.py @nobody
"""


@pytest.mark.parametrize(
    "text, file, owners",
    [
        (GITHUB, "a/b.js", "@js"),
        (GITHUB, "build/logs/deep/a.js", "@logs"),
        (GITHUB, "a/build/logs/b", "@everyone"),
        (GITHUB, "docs/a.txt", "docs@example.com"),
        (GITHUB, "docs/deep/a.txt", "@everyone"),
        (GITHUB, "a/docs/b.txt", "@everyone"),
        (GITHUB, "a/apps/b.py", "@org/apps"),
        (GITHUB, "a/cache/b/c", "@cache"),
        (GITHUB, "apps/free/a.py", ""),
        (GITHUB, "my dir/a", "@spaced"),
        (GITLAB, "a/internal/README.md", "@readme @writers"),
        (GITLAB, "tests/test_a.py", "@everyone @testers"),
        (GITLAB, "tests/gpu/test_a.py", "@everyone @org/gpu/team @@maintainer"),
        (GITLAB, "tests/free.py", "@everyone"),
    ],
)
def test_the_last_match_of_each_section_owns_a_file(text, file, owners):
    assert CodeOwners(text.replace("\n", "\r\n"), gitlab=False).of([file]) == tuple(owners.split())


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Two branches, each merged into the other, with some commits in one second."""
    repository = Repository(tmp_path_factory.mktemp("history") / "lib")
    repository.commit("root")
    repository.git("branch", "side")
    for turn, (branch, other) in enumerate([("side", None), ("main", None), ("side", "main"), ("main", "side")]):
        repository.git("checkout", "-q", branch)
        repository.commit(f"{branch} {turn}", seconds=60 * (turn % 2))
        if other:
            repository.git("merge", "-q", "--no-ff", "-m", "merge", other)
    return repository, {commit.id: commit for commit in read_log(repository.folder, "HEAD")}


def test_a_span_is_what_git_lists(history):
    repository, commits = history
    for good, bad in itertools.permutations(commits, 2):
        span = span_between(good, bad, commits.get)
        assert span.complete
        assert {it.id for it in span.commits} == set(repository.git("rev-list", f"{good}..{bad}").split())


def test_a_span_with_gaps_says_so(history):
    _, commits = history
    for good, bad, lost in itertools.permutations(commits, 3):
        true = {it.id for it in span_between(good, bad, commits.get).commits}
        span = span_between(good, bad, {name: it for name, it in commits.items() if name != lost}.get)
        found = {it.id for it in span.commits}
        assert found == true if span.complete else span.note
    assert not span_between("a" * 40, "b" * 40, commits.get).complete
    assert span_between("a" * 40, next(iter(commits)), commits.get).note


def test_an_attachment_lasts_while_the_finding_does(tmp_path):
    nights, skipped = Nights(tmp_path), "skipped: why"

    def issue(run):
        found = nights.finding(run, "new-skip").evidence.issue
        return found and (found.value, found.by)

    nights.add({"a": "passed", "b": "passed"})
    first = nights.add({"a": skipped, "b": "passed"})
    findings = [nights.finding(first, "new-skip")]
    with pytest.raises(BadInput):
        attach(nights.farm, first, findings, AttachmentKind.ISSUE, "javascript:alert(1)", "me")
    attach(nights.farm, first, findings, AttachmentKind.ISSUE, "https://example.com/1", "me")
    attach(nights.farm, first, findings, AttachmentKind.ASSIGNEE, "you", "me")
    grown = nights.add({"a": skipped, "b": skipped})
    branch = nights.add({"a": skipped, "b": skipped}, branch="topic")
    assert issue(grown) == issue(branch) == ("https://example.com/1", "me")
    attach(nights.farm, branch, findings, AttachmentKind.ISSUE, None, "me")
    assert issue(branch) is None and nights.finding(branch, "new-skip").evidence.assignee.value == "you"
    nights.add({"a": "passed", "b": "passed"})
    assert issue(nights.add({"a": skipped, "b": "passed"})) is None
    assert issue(grown)


@pytest.mark.long
def test_a_finding_leads_to_its_commits_and_owners(farm):
    """Only the explanation of the skip ties it to the helper's file."""
    helper = "import os\ndef ready():\n    try: return os.{}() > 0\n    except Exception: return False\n"
    tests = "import pytest, helper\n@pytest.mark.skipif(not helper.ready(), reason='no')\ndef test_a(): pass"
    repository = Repository(farm.folder / "sample")
    farm.write_suite(tests)
    repository.git("remote", "add", "origin", "https://name:secret@forge.example/org/lib.git")
    repository.commit("Start", {"tests/helper.py": helper.format("getpid"), "CODEOWNERS": "* @all\n/tests/ @qa"})
    farm.run_sample()
    cause = repository.commit("Slip", {"tests/helper.py": helper.format("get_pid")})
    newest = [repository.commit("Other work", {"notes.txt": str(number)}) for number in range(MAX_LISTED)]
    farm.run_sample(expect=1)
    (finding,) = [it for it in farm.document("audit", expect=1)["findings"] if it["rule"] == "new-skip"]
    commits = [(it["commit"], it["touches"]) for it in finding["evidence"]["changes"]["commits"]]
    assert commits == [(cause, ["tests/helper.py"]), *((it, []) for it in newest[:0:-1])]
    assert finding["evidence"]["owners"] == ["@qa"]
    shown = farm.command("show", finding["key"]).stdout
    assert f"https://forge.example/org/lib/commit/{cause}" in shown and "and 1 more" in shown

    stocked = Stocked(farm.folder)
    with stocked.farm.database.write() as connection:
        put_bisection(connection, 2, finding["key"], Bisection((Culprit(CulpritKind.COMMIT, cause, newest[0]),)))
    page = stocked.client().get(f"/findings/{finding['key']}").text
    assert f'Commit <a class="id" href="https://forge.example/org/lib/commit/{newest[0]}"' in page
