"""Local prefixes, from the real indexes."""

import shutil
import subprocess

import pytest

from orchestrator.environments.indexes import Indexes
from orchestrator.environments.prefixes import prepare_prefix
from orchestrator.environments.resolve.locks import Resolver
from orchestrator.environments.resolve.wheels import resolve_wheels
from orchestrator.environments.sources.snapshots import snapshot
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.model.errors import Unavailable
from tests.support.docker_engine import COMPILED, TELL_IMPORTS, WITH_SIX, config_in, quiet, spec_for
from tests.support.docker_mirror import Mirror, write_wheel
from tests.support.farm import Farm
from tests.support.repository import Repository

pytestmark = [pytest.mark.indexes, pytest.mark.usefixtures("shared_cache")]


def resolve(spec, folder, say=quiet):
    config = config_in(folder)
    return Resolver(spec, Target.of(spec.environment), Indexes.of(config), config.home, say).lock()


def test_the_toolkit_suite_passes_natively_beside_the_machines_own_toolkit(tmp_path):
    farm = Farm(tmp_path)
    farm.write("cuda/bin/nvcc", "").chmod(0o755)
    farm.variables |= {"CUDA_HOME": str(tmp_path / "cuda"), "PATH": f"{tmp_path}/cuda/bin:{farm.variables['PATH']}"}
    choices = ["--suite", "toolkit", "--mode", "wheel,conda", "--cu", "13", "--no-gpu", "--backend", "native"]
    wheel, conda = (job["facts"] for job in farm.document("run", *choices)["jobs"])
    assert [facts["libraries"]["nvrtc"]["found_via"] for facts in (wheel, conda)] == ["site-packages", "conda"]
    assert wheel["env"]["CUDA_HOME"] is None
    assert not wheel["binaries"]["nvcc"]


def test_cuda_12s_wheels_make_one_cuda_home_for_free_threaded_python(tmp_path):
    choices = ["--suite", "toolkit", "--mode", "wheel", "--cu", "12.2.2", "--no-gpu", "--backend", "native"]
    # cffi has no wheel that fits both kinds of Python.
    (job,) = Farm(tmp_path).document("run", *choices, "--python-version", "3.14t", "--with", "cffi")["jobs"]
    assert job["counts"] == {"passed": 13, "skipped": 3, "deselected": 1}
    assert "/python3.14t/" in job["facts"]["libraries"]["nvrtc"]["path"]


def test_a_toolkit_wheel_in_a_conda_job_makes_it_incomplete(tmp_path):
    choices = ["--suite", "toolkit", "--mode", "conda", "--cu", "13", "--no-gpu", "--backend", "native"]
    (job,) = Farm(tmp_path).document("run", *choices, "--with", "nvidia-cuda-nvrtc==13.0.*", expect=3)["jobs"]
    assert job["status"] == "incomplete"
    assert "nvidia-cuda-nvrtc" in job["detail"]


def test_a_resolution_is_reused_until_a_refresh_and_a_lock_is_rebuilt_exactly(tmp_path, monkeypatch):
    mirror, said = Mirror(tmp_path, tls=False), []
    mirror.publish("inhouse", "1")
    monkeypatch.setenv("UV_INDEX", f"{mirror.url}/simple")
    spec = spec_for(with_packages=("inhouse",), without_packages=("Pygments", "absent"))
    config, root = config_in(tmp_path), tmp_path / "prefixes"
    first = prepare_prefix(spec, None, config, root, quiet)
    mirror.publish("inhouse", "2")
    assert prepare_prefix(spec, None, config, root, said.append) == first
    assert said == []
    assert first.notes == ("--without absent changed nothing: the environment doesn't hold it",)
    assert resolve(spec.model_copy(update={"refresh": True}), tmp_path).packages["inhouse"] == "2"
    shutil.rmtree(root / first.key)
    assert prepare_prefix(spec, first, config, root, quiet) == first
    installed = {path.name for path in (root / first.key).glob("lib/*/site-packages/*")}
    assert "inhouse-1.dist-info" in installed
    assert "pygments" not in installed
    mirror.close()


def test_local_wheels_and_an_edited_source_folder_are_installed(tmp_path):
    farm = Farm(tmp_path)
    farm.write_suite("import built, project\ndef test_it(): assert project.ANSWER == built.ANSWER")
    write_wheel(tmp_path / "dist", "built", "1", requires=["six"], code="import six\nANSWER = 2")
    farm.write("project/pyproject.toml", '[project]\nname = "project"\nversion = "1"\ndependencies = ["built==1"]')
    choices = ["--suite", "sample.toml", "--mode", "wheel", "--cu", "13", "--backend", "native"]
    for answer, status in ((1, 1), (2, 0)):
        farm.write("project/project.py", f"ANSWER = {answer}")
        farm.command("run", *choices, "--with", "dist", "--with", "./project", expect=status)
    assert sorted(path.name for path in (tmp_path / "project").iterdir()) == ["project.py", "pyproject.toml"]


def test_a_checkout_gets_its_own_release_unless_the_user_pins_one(repository, tmp_path):
    repository.commit({"test_a.py": ""})
    repository.git("tag", "v1.15.0")
    spec = spec_for(suite={"source": {"git": "unused", "package": "six", "ref": "v{version}"}})
    spec = spec.model_copy(update={"source": snapshot(repository.folder, spec.suite, config_in(tmp_path).home)})
    matched = resolve(spec, tmp_path)
    assert matched.packages["six"] == "1.15.0"
    assert "six 1.15.0 to match the checkout" in matched.notes[0]
    pinned = resolve(spec.model_copy(update={"with_packages": ("six==1.16.0",)}), tmp_path)
    assert pinned.packages["six"] == "1.16.0"
    assert "tests are for 1.15.0" in pinned.notes[0]


def test_a_remote_that_is_gone_is_found_before_anything_is_built(tmp_path):
    source = {"git": str(tmp_path / "gone"), "package": "six", "ref": "v{version}"}
    spec = spec_for("conda", suite={"source": source, "install": {"packages": ["six"]}})
    with pytest.raises(Unavailable, match="--source sample=PATH"):
        prepare_prefix(spec, None, config_in(tmp_path), tmp_path / "prefixes", quiet)
    assert not (tmp_path / "prefixes").exists()


def test_python_comes_in_the_minor_that_was_asked_for(tmp_path):
    lock = prepare_prefix(spec_for(python="3.10"), None, config_in(tmp_path), tmp_path, quiet)
    assert subprocess.check_output([tmp_path / lock.key / "bin/python", "-V"]).startswith(b"Python 3.10.")


@pytest.mark.parametrize("mode", ["wheel", "conda"])
def test_a_new_prefix_leaves_a_job_nothing_to_compile(mode, tmp_path):
    lock = prepare_prefix(spec_for(mode, suite=WITH_SIX[mode]), None, config_in(tmp_path), tmp_path, quiet)
    said = subprocess.run(
        [tmp_path / lock.key / "bin/python", *TELL_IMPORTS], capture_output=True, text=True, check=True
    ).stderr
    assert "six.cpython" in said
    assert not COMPILED.findall(said)


@pytest.mark.parametrize("platform", ["linux-aarch64", "win-64"])
@pytest.mark.parametrize(("cuda", "minor"), [("12", "12.9."), ("13", "13.0."), ("13.1", "13.1.")])
def test_the_wheel_recipes_resolve_for_other_platforms(platform, cuda, minor, tmp_path):
    target = Target.of(spec_for("wheel", cuda, platform=platform).environment)
    pins = resolve_wheels(target.toolkit_wheels, target, Indexes.of(config_in(tmp_path)))
    versions = {name.removesuffix("-cu12"): version for name, version in pins.items()}
    assert all(versions[f"nvidia-{name}"].startswith(minor) for name in ("cuda-nvrtc", "nvjitlink", "nvfatbin"))


def test_a_lock_like_another_differs_only_by_what_its_requirements_change(tmp_path, monkeypatch):
    mirror = Mirror(tmp_path, tls=False)
    for name, version in [("unrelated", "1"), ("capped", "1"), ("capped", "2"), ("dropped", "1")]:
        mirror.publish(name, version)
    monkeypatch.setenv("UV_INDEX", f"{mirror.url}/simple")
    base, change = (
        spec_for("none", None, suite={"install": {"packages": packages}})
        for packages in (["unrelated", "capped", "dropped"], ["unrelated", "capped<2"])
    )
    lock, config = resolve(change, tmp_path), config_in(tmp_path)
    mirror.publish("unrelated", "2")

    def like(spec):
        return Resolver(spec, Target.of(spec.environment), Indexes.of(config), config.home, quiet).lock_like(
            change, lock
        )

    assert like(base).packages == lock.packages | {"capped": "2", "dropped": "1"}
    mirror.close()
    assert like(change) == lock
    assert not [name for name in (*lock.packages, *lock.conda) if name.startswith(("nvidia-cuda", "cuda-nvrtc"))]


def test_a_project_goes_from_init_to_a_check_that_sees_a_dropped_dependency(tmp_path):
    project = """
[build-system]
requires = ["hatchling", "hatch-vcs"]
build-backend = "hatchling.build"
[project]
name = "example"
dynamic = ["version"]
optional-dependencies.test = ["six"]
[tool.hatch]
version.source = "vcs"
build.hooks.vcs.version-file = "example/_version.py"
[tool.pytest.ini_options]
testpaths = ["example"]
"""
    test = "import pytest\nfrom . import _version\ndef test_a(): pass\ndef test_six(): pytest.importorskip('six')\n"
    files = {"sub/pyproject.toml": project, "sub/example/__init__.py": "", "sub/example/test_a.py": test}
    farm = Farm(tmp_path)
    Repository(tmp_path / "repository").commit("Start", files)
    farm.command("init", "repository/sub")
    suite = tmp_path / "repository/sub/suite.toml"
    suite.write_text(suite.read_text().replace("# workers = 4", "workers = 0"))
    farm.write("repository/sub/pyproject.toml", project.replace('"six"', ""))

    choices = ["--suite", suite, "--backend", "native", "--explain-seconds", "0", "--format", "github"]
    printed = farm.command("check", "--base", "main", *choices, expect=1).stdout
    assert printed.startswith("::error file=sub/pyproject.toml,line=7,title=new-skip%3A example in none::1 test")
    assert "the change drops six. Installed: six " in printed
