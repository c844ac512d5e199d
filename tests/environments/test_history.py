"""A suite's git history in the cache."""

import pytest

from orchestrator.config.folders import Home
from orchestrator.environments.sources.history import history_of
from orchestrator.environments.sources.snapshots import snapshot
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import Source
from orchestrator.model.suite import Suite
from tests.support.repository import Repository


def test_the_history_of_a_folder_in_a_checkout(tmp_path):
    home, repository = Home(tmp_path / "home"), Repository(tmp_path / "checkout")
    suite = Suite(name="sample", source={"path": repository.folder / "part"})
    first = repository.commit("Start", {"part/a.py": "1"})
    before = snapshot(suite.source.path, suite, home)
    repository.git("checkout", "-b", "topic")
    side = repository.commit("Side", {"part/odd\nname é.py": "", "part/a.py": "2"})
    repository.git("checkout", "main")
    empty = repository.commit("Nothing <b>%s</b>")
    repository.git("merge", "--no-edit", "topic")
    now = snapshot(suite.source.path, suite, home)
    untouched = sorted((path, path.stat().st_mtime_ns) for path in repository.folder.rglob("*"))

    history = history_of(suite, now, home)
    history.fetch([first, now.revision])
    merge, *others = history.between(first, now.revision)
    assert (merge.id, merge.parents, merge.author) == (now.revision, (empty, side), "Author One")
    assert {it.id: it.subject for it in others} == {side: "Side", empty: "Nothing <b>%s</b>"}
    assert history.commit(first).parents == ()
    assert history.fork_of(side, empty) == first and not history.is_ancestor(side, empty)
    assert history.source_at(first, suite).digest == before.digest
    assert sorted((path, path.stat().st_mtime_ns) for path in repository.folder.rglob("*")) == untouched
    with pytest.raises(Unavailable, match="no longer has commit 111111111111"):
        history.fetch(["1" * 40])


def test_a_shallow_checkout_that_is_deepened_later(tmp_path):
    home, upstream = Home(tmp_path / "home"), Repository(tmp_path / "upstream")
    commits = [upstream.commit(f"Step {number}", {"a.py": str(number)}) for number in range(3)]
    upstream.git("clone", "--depth=1", upstream.folder.as_uri(), str(tmp_path / "shallow"))
    suite = Suite(name="sample", source={"path": tmp_path / "shallow"})
    history = history_of(suite, snapshot(suite.source.path, suite, home), home)
    history.fetch(commits[-1:])
    assert history.is_shallow()
    upstream.git("-C", str(tmp_path / "shallow"), "fetch", "--unshallow")
    history.fetch([commits[0], commits[2]])
    assert [it.id for it in history.between(commits[0], commits[2])] == commits[:0:-1]


def test_the_history_of_a_remote_is_fetched_once(tmp_path):
    home, upstream = Home(tmp_path / "home"), Repository(tmp_path / "upstream")
    first, last = (upstream.commit("Step", {"a.py": str(number)}) for number in range(2))
    suite = Suite(name="sample", source={"git": upstream.folder.as_uri()})
    history = history_of(suite, Source(folder=tmp_path, digest="", revision=last), home)
    history.fetch([first, last])
    upstream.folder.rename(tmp_path / "gone")
    history.fetch([first, last])
    assert (history.source_at(first, suite).folder / "a.py").read_text() == "0"
    with pytest.raises(Unavailable, match="can't be fetched"):
        history.fetch(["1" * 40])
