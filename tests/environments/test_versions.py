"""Minors, patch releases and Pythons, resolved against the real indexes."""

import sys
from pathlib import Path

import pytest

from orchestrator.environments.images.bases import own_toolkit
from orchestrator.environments.indexes import Indexes
from orchestrator.environments.interpreter import lock_interpreter
from orchestrator.environments.resolve.locks import Resolver
from orchestrator.environments.sources.local_packages import local_packages
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.model.errors import Unavailable
from tests.support.docker_engine import config_in, quiet, spec_for
from tests.support.docker_mirror import write_wheel

pytestmark = pytest.mark.usefixtures("shared_cache")


def resolve(spec, folder):
    config = config_in(folder)
    return Resolver(spec, Target.of(spec.environment), Indexes.of(config), config.home, quiet).lock()


def toolkit_of(lock):
    pins = lock.toolkit_wheels | lock.conda | lock.toolkit_tree
    return {name.removesuffix("-cu12").rpartition("-")[2].removeprefix("lib"): pin for name, pin in pins.items()}


@pytest.mark.indexes
@pytest.mark.parametrize(("cuda", "has_nvfatbin"), [("12.0", False), ("12.2", False), ("12.4", True), ("13.2", True)])
def test_a_minor_resolves_under_conda_with_the_parts_that_it_has(cuda, has_nvfatbin, tmp_path):
    parts = toolkit_of(resolve(spec_for("conda", cuda), tmp_path))
    assert all(parts[name].startswith(f"{cuda}.") for name in ("nvrtc", "nvjitlink"))
    assert ("nvfatbin" in parts) == has_nvfatbin


@pytest.mark.indexes
@pytest.mark.parametrize("mode", ["wheel", "conda", "system"])
def test_a_patch_release_that_is_not_the_newest_gets_its_own_parts(mode, tmp_path):
    parts = toolkit_of(resolve(spec_for(mode, "12.9.0"), tmp_path))
    versions = [parts[name].partition("=")[0] for name in ("nvrtc", "nvjitlink", "nvfatbin")]
    assert versions == ["12.9.41", "12.9.41", "12.9.19"]


@pytest.mark.indexes
@pytest.mark.parametrize(
    ("mode", "cuda", "words"),
    [
        ("wheel", "12.7", r"no whole CUDA 12\.7 .*try another --cu"),
        ("conda", "12.7", r"no whole CUDA 12\.7 .*has no cuda-version 12\.7.*12\.8"),
        ("custom", "12.9.77", r"no whole CUDA 12\.9\.77 .*--cu 12\.9 takes"),
    ],
)
def test_a_toolkit_that_was_never_released_is_refused_by_name(mode, cuda, words, tmp_path):
    with pytest.raises(Unavailable, match=words):
        resolve(spec_for(mode, cuda), tmp_path)


def test_only_the_users_toolkit_of_that_release_stands_for_a_patch_release(tmp_path):
    config = config_in(tmp_path, build={"toolkit": {"13": {"image": "any"}, "13.0.2": {"image": "exact"}}})
    chosen = (
        own_toolkit(config, Target.of(spec_for("system", cuda).environment)) for cuda in ("13", "13.0.2", "13.0.1")
    )
    assert [toolkit and toolkit.image for toolkit in chosen] == ["any", "exact", None]


@pytest.mark.parametrize(("python", "version"), [("3.14t", "1"), ("3.14", "3")])
def test_a_free_threaded_python_takes_only_its_own_wheels(python, version, tmp_path):
    for number, tag in enumerate(("cp314-cp314t", "cp314-cp314", "cp310-abi3"), 1):
        write_wheel(tmp_path, "built", str(number), tag=f"{tag}-manylinux_2_28_x86_64")
    (package,) = local_packages(tmp_path, Target.of(spec_for(python=python, platform="linux-64").environment))
    assert package.version == version


@pytest.mark.parametrize(
    ("version", "refused"), [("2.5.0", True), ("3.1.0", True), ("3.2.0", False), ("3.10.0", False)]
)
def test_an_interpreter_with_an_old_xdist_is_refused(version, refused, tmp_path, monkeypatch):
    (tmp_path / f"pytest_xdist-{version}.dist-info").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    arguments = spec_for(None, None), Path(sys.executable), config_in(tmp_path).home, quiet
    if refused:
        with pytest.raises(Unavailable, match=f"pytest-xdist {version}, but the farm needs 3.2"):
            lock_interpreter(*arguments)
    else:
        assert lock_interpreter(*arguments).packages["pytest-xdist"] == version
