"""What the plugin finds of the commit, the CI job and the source, and what an import makes of it."""

import json

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.model.origins import Origin
from orchestrator.service.lookup import find_jobs, find_run
from pytest_cuda_farm.journal import OriginRecord
from pytest_cuda_farm.source.definitions import read_definitions
from pytest_cuda_farm.source.git import read_checkout, read_log
from pytest_cuda_farm.source.origin import origin_in_git, web_address, with_ci
from tests.support.dashboard import BEARER, Stocked, report
from tests.support.repository import Repository

A, B, C = "a" * 40, "b" * 40, "c" * 40
PASSED = {"t.py::a": "passed"}
GITHUB = {
    "GITHUB_ACTIONS": "true",
    "GITHUB_SERVER_URL": "https://code.example.com",
    "GITHUB_REPOSITORY": "org/lib",
    "GITHUB_RUN_ID": "7",
    "GITHUB_RUN_ATTEMPT": "2",
    "GITHUB_SHA": A,
}


@pytest.mark.parametrize(
    "remote, address",
    [
        ("git@github.com:org/lib.git", "https://github.com/org/lib"),
        ("ssh://git@gitlab.example.com:2222/a/b/lib.git/", "https://gitlab.example.com/a/b/lib"),
        ("https://gitlab-ci-token:secret@gitlab.com/org/lib.git", "https://gitlab.com/org/lib"),
        ("https://user:se/cr@et@example.com/lib?token=secret", "https://example.com/lib"),
        ("https://user:1234/secret@example.com/lib", "https://example.com/lib"),
        ("http://forge:3000/org/lib", "http://forge:3000/org/lib"),
        *((local, None) for local in ("", "origin", "/srv/lib.git", "../a.b", "file:///a.b/c", "C:/lib", "work:o/l")),
    ],
)
def test_a_remote_gives_its_page_without_credentials(remote, address):
    assert web_address(remote) == address


def test_on_github_git_outranks_the_variables(tmp_path):
    (tmp_path / "event").write_text(json.dumps({"pull_request": {"head": {"sha": B}}}))
    variables = GITHUB | {"GITHUB_REF": "refs/pull/5/merge", "GITHUB_EVENT_PATH": str(tmp_path / "event")}
    merge = Origin(**vars(with_ci(OriginRecord(A), variables, (C, B))))
    assert (merge.head, merge.url) == (B, "https://code.example.com/org/lib/actions/runs/7/attempts/2")
    assert merge.commit_url == f"https://code.example.com/org/lib/commit/{A}"
    assert Origin(**vars(with_ci(OriginRecord(), variables, ()))) == merge  # without git
    head = with_ci(OriginRecord(B, repository="https://example.com/other"), variables, (C,))
    assert (head.commit, head.head, head.repository, head.url) == (B, None, "https://example.com/other", merge.url)


def test_on_a_self_hosted_gitlab():
    variables = {"GITLAB_CI": "true", "CI_COMMIT_SHA": A, "CI_PROJECT_URL": "https://example.com/a/b"}
    variables |= {"CI_JOB_URL": "https://example.com/a/b/-/jobs/9", "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": ""}
    found = Origin(**vars(with_ci(OriginRecord(A, dirty=True), variables, (C,))))
    assert (found.title, found.head, found.url) == ("aaaaaaa+", None, variables["CI_JOB_URL"])
    assert found.commit_url == f"https://example.com/a/b/-/commit/{A}"
    assert with_ci(OriginRecord(A), variables | {"CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": B}, (C, B)).head == B


def test_what_a_checkout_and_a_shallow_clone_show(tmp_path):
    assert origin_in_git(tmp_path, tmp_path) == OriginRecord()
    repository = Repository(tmp_path / "lib")
    first = repository.commit("First", {"pkg/test_a.py": ""})
    second = repository.commit("Zweite /Änderung", {"pkg/a b.py": "", "c\n.txt": ""})
    root = repository.folder
    (root / "report.xml").touch()
    assert origin_in_git(root / "pkg", root) == OriginRecord(second, folder="pkg")
    (root / "test_new.py").touch()
    assert origin_in_git(root, root).dirty
    newest, _ = read_log(root / "pkg", "HEAD")
    assert (newest.subject, newest.files) == ("Zweite /Änderung", ("c\n.txt", "pkg/a b.py"))
    repository.git("clone", "-q", "--depth=1", root.as_uri(), str(tmp_path / "clone"))
    (only,) = read_log(tmp_path / "clone", "HEAD")
    assert (only.parents, only.files) == ((first,), None)
    assert read_checkout(tmp_path / "clone").commits == (second[:12], first[:12])


def test_environments_in_a_checkout_are_not_read_and_a_huge_one_gives_nothing(tmp_path):
    for name in ("test_a.py", "env/pyvenv.cfg", "env/test_b.py", ".tox/test_c.py", "more/test_d.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("def test_x(): assert x")
    (tmp_path / "more/circle").symlink_to(tmp_path)
    assert list(read_definitions(tmp_path)) == ["more/test_d.py", "test_a.py"]
    assert read_definitions(tmp_path, most_files=2) == {}


def test_shards_must_share_their_commit(tmp_path):
    stocked = Stocked(tmp_path)
    stocked.add("night", PASSED, commit=A[:8].upper())
    stored = stocked.add("night", {"t.py::b": "passed"}, commit=A, url="https://me:secret@ci.example.com/1")
    assert (stored.job.origin.commit, stored.job.origin.url) == (A, "https://ci.example.com/1")
    with pytest.raises(BadInput, match="give each commit its own --label"):
        stocked.add("night", {"t.py::c": "passed"}, commit=B)
    assert find_jobs(stocked.farm, find_run(stocked.farm, "night")) == [stored.job]
    assert stocked.add("night", PASSED, suite="other", commit=B).changed


def test_the_api_takes_a_commit_and_only_web_links(tmp_path):
    client = Stocked(tmp_path).client()

    def post(**form):
        files = {"report": ("report.json", report(PASSED))}
        return client.post("/api/imports", data={"suite": "s", "env": "e"} | form, files=files, headers=BEARER)

    assert [post(**bad).status_code for bad in ({"commit": "main"}, {"url": "javascript:alert(1)"})] == [400, 400]
    assert post(commit=A, url="https://ci.example.com/1").json()["jobs"][0]["commit"] == A
    assert client.get("/api/runs").json()["runs"][0]["commits"] == [A]
    for page in ("/runs", "/runs/1", "/jobs/1", "/history?suite=s&id=t.py::a"):
        assert ">aaaaaaa<" in client.get(page).text
    assert 'href="https://ci.example.com/1"' in client.get("/runs/1").text
    assert Origin(commit="--all", url="javascript:alert(1)", repository="file:///etc") == Origin()
