"""The jobs between two ends, resolved by uv against an index in a folder."""

import pytest

from orchestrator.environments.sources.checkouts import source_for
from orchestrator.investigate.bisect.space import End, JobSpace
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import Lock
from tests.support.docker_engine import config_in, quiet, spec_for
from tests.support.docker_mirror import write_wheel
from tests.support.repository import Repository

RELEASES = {
    "alpha": {"1": [], "2": [], "2.5": [], "3rc1": [], "3": ["beta>=2"], "4": ["missing"], "5": ["beta>=2"]},
    "beta": {"1": [], "2": [], "3": []},
    "gamma": {"1": [], "2": []},
}
YANKED = ("alpha", "2.5")


@pytest.fixture
def config(tmp_path, monkeypatch):
    for name, releases in RELEASES.items():
        folder = tmp_path / "index" / name
        wheels = {it: write_wheel(folder, name, it, requires=needs).name for it, needs in releases.items()}
        links = (f'<a href="{file}" {"data-yanked" * ((name, it) == YANKED)}>{file}</a>' for it, file in wheels.items())
        (folder / "index.html").write_text("\n".join(links))
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "index").as_uri())
    return config_in(tmp_path)


def between(config, good, bad, spec=None):
    spec = spec or spec_for()
    ends = (End(spec, Lock(key="", packages=it, source=source_for(spec, it, config.home, quiet))) for it in (good, bad))
    return JobSpace(*ends, config, quiet)


@pytest.mark.parametrize(
    ("good", "bad", "releases"), [("1", "5", ["2", "3", "4"]), ("5", "2", ["4", "3"]), ("1", "3rc1", ["2"])]
)
def test_the_releases_in_between(config, good, bad, releases):
    space = between(config, {"alpha": good}, {"alpha": bad})
    assert space.releases(*space.changes) == releases


def test_a_release_takes_along_only_what_it_needs(config):
    space = between(config, {"alpha": "1", "beta": "1", "gamma": "1"}, {"alpha": "5", "beta": "3"})
    assert [(it.name, it.good, it.bad) for it in space.changes] == [
        ("alpha", "1", "5"),
        ("beta", "1", "3"),
        ("gamma", "1", None),
    ]
    assert space.job_at({"packages.alpha": "2"}).lock.packages == {"alpha": "2", "beta": "1", "gamma": "1"}
    assert space.job_at({"packages.alpha": "3", "packages.gamma": None}).lock.packages == {"alpha": "3", "beta": "3"}
    with pytest.raises(Unavailable, match="missing"):
        space.job_at({"packages.alpha": "4"})


def test_tests_that_follow_a_release_tag_move_with_it(config, tmp_path):
    upstream = Repository(tmp_path / "upstream")
    for version in RELEASES["beta"]:
        upstream.commit("Release", {"version.txt": version})
        upstream.git("tag", f"v{version}")
    spec = spec_for(suite={"source": {"git": upstream.folder.as_uri(), "ref": "v{version}", "package": "beta"}})
    space = between(config, {"beta": "1"}, {"beta": "3"}, spec)
    assert [it.axis for it in space.changes] == ["packages.beta"]
    for version in RELEASES["beta"]:
        assert (space.job_at({"packages.beta": version}).lock.source.folder / "version.txt").read_text() == version
