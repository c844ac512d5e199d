"""Freezing local folders and `--with` values, and fetching tests from git."""

import os
import shutil
import socket
from pathlib import Path

import pytest

from orchestrator.config.folders import Home
from orchestrator.environments.sources import checkouts, snapshots
from orchestrator.environments.sources.checkouts import source_for
from orchestrator.environments.sources.snapshots import freeze_requirement, is_experiment, snapshot
from orchestrator.model.errors import BadInput, Unavailable
from orchestrator.model.suite import Suite
from tests.support.docker_engine import quiet, spec_for
from tests.support.docker_mirror import write_wheel

PLAIN = Suite(name="sample")


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def from_git(url="unused", **keys):
    return {"source": {"git": str(url), "package": "Some_Package", "ref": "v{version}", "subdir": "part", **keys}}


@pytest.mark.usefixtures("home")
def test_a_snapshot_leaves_out_clutter_and_the_farms_own_state(tmp_path):
    write(tmp_path, "tests/test_a.py", ".git/HEAD", "any/pyvenv.cfg", "tests/__pycache__/a.pyc", "state/farm.db")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").mkdir()
    source = snapshot(tmp_path, PLAIN, Home(tmp_path / "state"))
    assert files_in(source.folder) == ["tests/test_a.py"]
    assert (source.folder / "empty").is_dir()
    assert snapshot(tmp_path, PLAIN, Home(tmp_path / "state")) == source


def test_links_become_what_they_point_at(tmp_path, home):
    write(tmp_path, "project/a", "outside/b")
    links = {"near": "a", "far": "../outside", "dangling": "none", "circle": ".", "above": "..", "self": "self"}
    for name, target in links.items():
        (tmp_path / "project" / name).symlink_to(target)
    copy = snapshot(tmp_path / "project", PLAIN, home).folder
    assert files_in(copy) == ["a", "far/b", "near"]
    assert not any(path.is_symlink() for path in copy.rglob("*"))


def test_an_edit_is_told_by_content_and_spares_the_earlier_copy(tmp_path, home):
    write(tmp_path, "project/a")
    file = tmp_path / "project/a"
    first, before = snapshot(file.parent, PLAIN, home), file.stat()
    file.write_text("project/b")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert snapshot(file.parent, PLAIN, home).digest != first.digest
    assert (first.folder / "a").read_text() == "project/a"


def test_a_source_must_hold_the_subdir_or_be_it(tmp_path, home):
    write(tmp_path, "checkout/part/test_a.py", "checkout/helpers/b.py")
    suite = spec_for(suite=from_git()).suite
    assert snapshot(tmp_path / "checkout/part", suite, home) == snapshot(tmp_path / "checkout", suite, home)
    with pytest.raises(BadInput, match="holds no folder part"):
        snapshot(tmp_path / "checkout/helpers", suite, home)
    with pytest.raises(BadInput, match="no such folder"):
        snapshot(tmp_path / "none", suite, home)


def test_a_source_past_the_limit_is_refused(tmp_path, home, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILES", 2)
    write(tmp_path, "a", "b", "c")
    with pytest.raises(BadInput, match="limit of 2 files"):
        snapshot(tmp_path, PLAIN, home)


def test_a_checkout_tells_its_release(repository, home):
    def release(**keys):
        return snapshot(repository.folder, spec_for(suite=from_git(**keys)).suite, home).release

    repository.commit({"part/notes/1.9.rst": "", "part/notes/1.11.rst": ""})
    assert release() is None
    repository.git("tag", "v1.9")
    assert release(release_notes="notes/{version}.rst") == "1.9"
    untagged = repository.commit({"part/a": ""})
    repository.commit({"part/b": ""})
    repository.git("tag", "v2.0rc1")
    assert release() == "1.9"
    assert release(releases={"1.10": untagged, "3.0": "f" * 40}) == "1.10"
    shutil.rmtree(repository.folder / ".git")
    assert release(release_notes="notes/{version}.rst") == "1.11"


def test_only_a_dirty_checkout_or_another_branch_is_an_experiment(repository, tmp_path):
    folder = repository.folder
    assert not is_experiment(tmp_path)
    repository.commit({"test_a.py": ""})
    write(folder, "report.json")
    assert not is_experiment(folder)
    repository.git("switch", "--quiet", "--detach")
    assert not is_experiment(folder)
    repository.git("switch", "--quiet", "--create", "feature")
    assert is_experiment(folder)
    repository.git("switch", "--quiet", "main")
    write(folder, "test_b.py")
    assert is_experiment(folder)
    (folder / "test_b.py").unlink()
    write(folder, "test_a.py")
    assert is_experiment(folder)


def test_with_keeps_pins_and_freezes_files(tmp_path, home):
    wheel = write_wheel(tmp_path / "dist", "a", "1")
    write(tmp_path, "project/pyproject.toml", "numpy/notes.txt")
    for kept in ("numpy", "numpy[extra]>=2,<3", "{source}", "{source}/cuda_core"):
        assert freeze_requirement(kept, tmp_path, home) == kept
    copies = [Path(freeze_requirement(path, tmp_path, home)) for path in (f"dist/{wheel.name}", "dist", "./project")]
    assert all(copy.is_relative_to(home.cache) for copy in copies)
    assert [copies[0].name, *files_in(copies[1]), *files_in(copies[2])] == [wheel.name, wheel.name, "pyproject.toml"]


@pytest.mark.parametrize(
    "value",
    [
        "",
        "./none",
        "none.whl",
        "numpy=2",
        "./empty",
        "bad.whl",
        "--pre",
        "{source}/..",
        "a @ https://u:secret@example.com",
    ],
)
def test_with_refuses_anything_else(value, tmp_path, home):
    (tmp_path / "empty").mkdir()
    write(tmp_path, "bad.whl")
    with pytest.raises(BadInput, match="--with") as refusal:
        freeze_requirement(value, tmp_path, home)
    assert "secret" not in str(refusal.value)


def test_tests_come_at_the_installed_version_and_then_from_the_cache(repository, home):
    first = repository.commit({"part/test_a.py": "first"})
    repository.git("tag", "-a", "-m", "Release", "v1.0")
    second = repository.commit({"part/test_a.py": "second"})
    repository.commit({"part/test_a.py": "third"})
    spec = spec_for(suite=from_git(repository.folder, releases={"2.0": second}))

    def fetched(version):
        source = source_for(spec, {"some-package": version}, home, quiet)
        return source.revision, (source.folder / "part/test_a.py").read_text()

    assert [fetched("1.0"), fetched("2.0")] == [(first, "first"), (second, "second")]
    with pytest.raises(Unavailable, match=r"no branch or tag v3\.0.*--source sample=PATH"):
        fetched("3.0")
    shutil.rmtree(repository.folder)
    assert [fetched("1.0"), fetched("2.0")] == [(first, "first"), (second, "second")]
    with pytest.raises(Unavailable, match="--source sample=PATH"):
        fetched("3.0")


def test_a_branch_is_followed_and_support_files_are_added(repository, home, tmp_path):
    write(tmp_path, "support/plugin.py")
    spec = spec_for(suite=from_git(repository.folder, ref="main", support=tmp_path / "support"))
    for text in ("first", "second"):
        revision = repository.commit({"part/test_a.py": text})
        source = source_for(spec, {}, home, quiet)
        assert source.revision == revision
        assert files_in(source.folder) == [".farm-support/plugin.py", "part/test_a.py"]


@pytest.mark.parametrize("ref", ["main", "refs/heads/main", "HEAD"])
def test_a_branch_is_followed_past_refs_that_are_named_like_it(repository, home, ref):
    spec = spec_for(suite=from_git(repository.folder, ref=ref))
    first = repository.commit({"part/test_a.py": "first"})
    assert source_for(spec, {}, home, quiet).revision == first
    repository.git("tag", "-a", "-m", "Old", "main")
    for name in ("refs/heads/old/main", "refs/remotes/origin/main", "refs/remotes/origin/HEAD"):
        repository.git("update-ref", name, first)
    second = repository.commit({"part/test_a.py": "second"})
    assert source_for(spec, {}, home, quiet).revision == second


def test_a_release_is_its_tag_and_an_annotated_one_is_fetched_once(repository, home):
    tagged = repository.commit({"part/test_a.py": "first"})
    repository.git("tag", "-a", "-m", "Release", "v1.0")
    repository.commit({"part/test_a.py": "second"})
    repository.git("branch", "v1.0")
    spec, said = spec_for(suite=from_git(repository.folder), refresh=True), []
    assert [source_for(spec, {"some-package": "1.0"}, home, said.append).revision for _ in range(2)] == [tagged] * 2
    assert len(said) == 1


def test_a_remote_that_never_answers_is_waited_for_once(home, monkeypatch):
    monkeypatch.setattr(checkouts, "_ANSWER_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"git://127.0.0.1:{server.getsockname()[1]}/tests"
        for version in ("1.0", "2.0"):
            with pytest.raises(Unavailable, match=r"no answer.*--source sample=PATH"):
                source_for(spec_for(suite=from_git(url)), {"some-package": version}, home, quiet)
            monkeypatch.setattr(checkouts, "git", None)
