"""Kernel caches from job to job. The sample suite stands in for a compiler, and skips with what it finds."""

import os
import time
from pathlib import Path

import pytest

from tests.support.docker_engine import require_docker, shared_cache  # noqa: F401
from tests.support.farm import Farm
from tests.support.interpreter import make_interpreter

TESTS = """
    import os, pathlib, pytest

    HOME = pathlib.Path.home()
    FOUND = " ".join(sorted(path.name for path in HOME.rglob("*") if not path.is_dir()))

    @pytest.mark.parametrize("place", [".nv/ComputeCache/0/a/cuda", ".cupy/kernel_cache/cupy", ".cache/numba/f/numba"])
    def test_compile(place):
        if not (kernel := HOME / place).exists():
            kernel.parent.mkdir(parents=True, exist_ok=True)
            kernel.write_bytes(os.urandom(20_000))
            kernel.with_name("link").symlink_to(__file__)
            (HOME / ".cache").mkdir(exist_ok=True)
            (HOME / ".cache/other").touch()

    def test_found():
        pytest.skip(FOUND or "nothing")
"""
ALL = "cuda cupy numba"


@pytest.fixture
def farm(tmp_path):
    farm = Farm(tmp_path)
    farm.variables.pop("FARM_CACHE", None)
    farm.write_suite(TESTS)
    return farm


def run(farm, *words, choices=None):
    """What its tests found in their home, and its attempts' `warm_from`."""
    farm.command("run", *(choices or farm.sample_choices), "--explain-seconds", 0, *words)
    job = farm.only_job()
    (found,) = (test["reason"] for test in job["tests"] if test["id"].endswith("test_found"))
    return found, *(attempt["warm_from"] for attempt in job["attempts"])


def parts(farm):
    return sorted(farm.home.glob("cache/kernels/*/*.zip"))


def test_only_a_full_job_of_a_trusted_branch_leaves_a_cache_and_any_job_gets_it(farm):
    assert run(farm, "--branch", "fix") == ("nothing", None)
    assert run(farm, "--branch", "main", "--", "-q") == ("nothing", None)
    farm.write("farm.toml", '[kernels]\ntrusted_branches = ["release"]')
    assert run(farm, "--branch", "release") == ("nothing", None)
    first = parts(farm)

    farm.write_suite(TESTS + "\n    def test_new(): pass")
    assert run(farm, "--branch", "fix") == (ALL, 3)
    assert "Started warm, with the kernel caches of run 3" in farm.only_job()["notes"][0]
    assert farm.command("shell", "-c", "test -e ~/.nv", expect=None).returncode == 1

    assert run(farm, "--branch", "release", "--cold") == ("nothing", None)
    assert len(parts(farm)) == 1
    assert parts(farm) != first

    farm.write("sample.toml", "kernel_caches = false\n" + (farm.folder / "sample.toml").read_text())
    assert run(farm) == ("nothing", None)

    for entry in farm.home.glob("cache/kernels/*"):
        os.utime(entry, (time.time() - 15 * 86400,) * 2)
    assert "kernels/" in farm.command("gc", "--json").stdout
    assert not parts(farm)


def test_an_edit_to_an_editable_install_or_to_a_header_means_a_cold_job(farm):
    python = Path(make_interpreter("pytest-xdist", "pytest-json-report"))
    (packages,) = python.parent.parent.glob("lib/*/site-packages")
    project = farm.write("editable/compiler.py", "").parent
    origin = f'{{"url": "{project.as_uri()}", "dir_info": {{"editable": true}}}}'
    farm.write(packages / "compiler-1.dist-info/direct_url.json", origin)
    choices = "--suite", "sample.toml", "--python", python, "--env", "own"
    run(farm, choices=choices)

    farm.write(project / "compiler.py", "# edited")
    assert run(farm, choices=choices) == ("nothing", None)
    assert run(farm, choices=choices) == (ALL, 2)
    farm.write("sample/kernel.cuh", "")
    assert run(farm, choices=choices) == ("nothing", None)


@pytest.mark.parametrize("command", ["cp -p {} mycc.py", "ln -s {} mycc.py"])
def test_a_compiler_that_the_set_up_installs_is_compared(farm, command):
    nightly = farm.write("nightly/mycc.py", "# good")
    farm.write_suite(TESTS, f"workers = 0\n[install]\nsetup = ['{command.format(nightly)}']")
    assert [run(farm) for _ in range(2)] == [("nothing", None), (ALL, 1)]

    before = nightly.stat()
    nightly.write_text("# evil")
    os.utime(nightly, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(farm) == ("nothing", None)


@pytest.mark.indexes
def test_a_native_job_with_a_lock_still_compares_the_machine_s_compilers(farm, shared_cache):  # noqa: F811
    farm.write("cuda/bin/ptxas", "good").chmod(0o755)
    farm.variables |= {"FARM_CACHE": shared_cache, "PATH": f"{farm.folder}/cuda/bin:{os.environ['PATH']}"}
    choices = "--suite", "sample.toml", "--backend", "native", "--mode", "none"
    assert [run(farm, choices=choices) for _ in range(2)] == [("nothing", None), (ALL, 1)]
    farm.write("cuda/bin/ptxas", "broken")
    assert run(farm, choices=choices) == ("nothing", None)


def test_shards_leave_one_cache_once_their_job_is_complete(farm):
    only_one = f"mkdir {farm.folder}/first || test -e {farm.folder}/go"
    farm.write_suite(TESTS, f"workers = 0\nshards = 2\n[install]\nsetup = ['{only_one}']")
    farm.run_sample(expect=3)
    assert list(farm.home.glob("cache/kernels/*/*.sent"))
    assert not parts(farm)

    farm.write("go", "")
    farm.command("resume")
    assert run(farm) == (ALL, 1, 1)


@pytest.mark.docker
@pytest.mark.indexes
def test_a_container_leaves_and_gets_a_cache(farm, shared_cache):  # noqa: F811
    require_docker()
    farm.variables["FARM_CACHE"] = shared_cache
    choices = "--suite", "sample.toml", "--backend", "docker", "--mode", "none"
    assert [run(farm, choices=choices) for _ in range(2)] == [("nothing", None), (ALL, 1)]
