"""What an environment asks for, before any index is asked."""

from pathlib import PureWindowsPath

import pytest

from orchestrator.environments.resolve.requirements import PAYLOAD_PACKAGES, wishes_of
from orchestrator.environments.toolkit.layout import Layout
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import Source
from tests.support.docker_engine import spec_for
from tests.support.docker_mirror import write_wheel

PYPROJECT = """
[project]
name = "My_Project"
version = "1"
dependencies = ["needed>=2"]

[project.optional-dependencies]
Fast_IO = ["lz4", "my-project[test]"]
test = ["My.Project[fast-io]; os_name == 'nt'", "mock"]

[dependency-groups]
own = ["my-project[fast_io]"]
base = ["pinned==1"]
Test_All = [{ include-group = "base" }, "other"]
circle = [{ include-group = "circle" }]
"""


@pytest.fixture
def wish(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PYPROJECT)

    def wish(install, *with_packages, platform="linux-64"):
        suite = {"install": install, "source": {"path": tmp_path}}
        spec = spec_for(suite=suite, with_packages=tuple(map(str, with_packages)), platform=platform)
        requirements, local, _ = wishes_of(spec, Target.of(spec.environment), Source(folder=tmp_path, digest=""), ())
        return set(requirements) - set(PAYLOAD_PACKAGES), {name: package.path.name for name, package in local.items()}

    return wish


def test_the_users_pin_wins_over_a_group_and_keeps_the_suites_extras(wish):
    install = {"packages": ["base[extra]<2"], "groups": ["test-all"]}
    assert wish(install)[0] == {"base[extra]<2", "pinned==1", "other"}
    assert wish(install, "Pinned==2", "base==3")[0] == {"base[extra]", "base==3", "pinned", "Pinned==2", "other"}


@pytest.mark.parametrize("entry", ["{source}", "."])
def test_a_source_folder_replaces_the_published_package(wish, tmp_path, entry):
    assert wish({"packages": ["my-project==0.1", entry]}) == ({"needed>=2"}, {"my-project": tmp_path.name})


@pytest.mark.parametrize(
    ("platform", "tag"),
    [
        ("linux-64", "cp312-cp312-manylinux_2_34_x86_64"),
        ("linux-aarch64", "cp310-abi3-linux_aarch64"),
        ("win-64", "py3-none-win_amd64"),
    ],
)
def test_a_folder_of_wheels_gives_the_newest_that_fits(wish, tmp_path, platform, tag):
    write_wheel(tmp_path / "dist", "a", "9")
    write_wheel(tmp_path / "dist", "a", "11", tag="cp311-cp311-linux_x86_64")
    write_wheel(tmp_path / "dist", "a", "12", tag="py3-none-macosx_11_0_x86_64")
    wheel = write_wheel(tmp_path / "dist", "a", "10", tag=tag, requires=["b"])
    assert wish({}, tmp_path / "dist", platform=platform) == ({"b"}, {"a": wheel.name})


@pytest.mark.parametrize(
    ("install", "words"),
    [
        ({"groups": ["absent"]}, "absent isn't in"),
        ({"groups": ["circle"]}, "includes itself"),
        ({"packages": ["--index-url x"]}, "isn't a requirement"),
        ({"packages": ["{source}/absent"]}, "no such file"),
    ],
)
def test_what_cannot_be_installed_is_named(wish, install, words):
    with pytest.raises(Unavailable, match=words):
        wish(install)


def test_a_conda_prefix_on_windows():
    layout = Layout(Target.of(spec_for("conda", platform="win-64").environment), PureWindowsPath(r"C:\p"))
    variables = layout.variables({"PATH": r"C:\Windows"}, cuda_home=True)
    assert str(layout.python) == r"C:\p\python.exe"
    assert variables["PATH"] == r"C:\p;C:\p\Library\bin;C:\p\Scripts;C:\Windows"
    assert variables["CUDA_PATH"] == r"C:\p\Library"


def test_extras_of_a_local_package_are_followed_through_each_other(wish):
    on_windows = {"needed>=2", "mock", 'lz4; os_name == "nt"'}
    assert wish({"packages": ["{source}[test]"]})[0] == wish({}, "{source}/.[Test]")[0] == on_windows
    assert {"lz4", "mock"} <= wish({"packages": ["{source}"], "groups": ["own"]})[0]
    with pytest.raises(Unavailable, match="no extra tests; it has fast-io, test"):
        wish({"packages": ["{source}[test, tests]"]})


def test_requirement_files_are_read_with_those_that_they_include(wish, tmp_path):
    (tmp_path / "base.txt").write_text("a==1 \\\n  --hash=sha256:0\n-r test.txt\n", encoding="utf-16")
    (tmp_path / "test.txt").write_text("\ufeff-r base.txt\n# no\n--pre\nb  # why\n-e .\n", newline="\r\n")
    assert wish({"requirements": ["test.txt"]})[0] == {"a==1", "b", "needed>=2"}
    with pytest.raises(Unavailable, match=r"the source has no other\.txt"):
        wish({"requirements": ["other.txt"]})
