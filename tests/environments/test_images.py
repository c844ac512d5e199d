"""Images, built by a real engine from the real indexes."""

import itertools
import os
import re
import shlex

import pytest

from orchestrator.backends.docker.backend import DockerBackend
from orchestrator.config.hosts import HostTable
from orchestrator.environments.images.layers import image_tag
from orchestrator.environments.sources.snapshots import freeze_requirement
from orchestrator.model.errors import Unavailable
from tests.support.bindings_project import write_project
from tests.support.docker_engine import (
    COMPILED,
    TELL_IMPORTS,
    WITH_SIX,
    config_in,
    docker,
    in_image,
    quiet,
    remove_image,
    require_docker,
    spec_for,
)
from tests.support.farm import Farm

pytestmark = [pytest.mark.docker, pytest.mark.indexes, pytest.mark.usefixtures("shared_cache")]

ROUTES = {"wheel": "site-packages", "conda": "conda", "system": "system-search", "custom": "CUDA_PATH"}
# Takes the options and makes the folders of NVIDIA's installer, which has several gigabytes.
RUNFILE = """
case "$*" in *"--silent --toolkit "*) ;; *) exit 1 ;; esac
mkdir -p /usr/local/cuda-13.0/lib64 && ln -s cuda-13.0 /usr/local/cuda
cp $(ls /usr/lib/*/libxml2.so.2 "$LD_LIBRARY_PATH/libxml2.so.2" 2>/dev/null) /usr/local/cuda/lib64/libnvrtc.so.13
echo /usr/local/cuda/lib64 > /etc/ld.so.conf.d/cuda-13-0.conf && ldconfig
"""


@pytest.fixture(autouse=True)
def engine():
    require_docker()


def backend_in(folder, **build):
    return DockerBackend(config_in(folder, build=build), HostTable(name="local"))


def test_the_toolkit_suite_passes_in_eight_containers_and_nothing_is_built_twice(tmp_path):
    farm = Farm(tmp_path)
    choices = ["--suite", "toolkit", "--mode", "all", "--cu", "all", "--no-gpu", "--backend", "docker"]
    farm.command("run", *choices, timeout=1800)
    seen = set()
    for job in farm.document("show")["jobs"]:
        nvrtc = job["facts"]["libraries"]["nvrtc"]
        assert job["counts"] == {"passed": 16, "deselected": 1}
        seen.add((job["environment"].partition("/")[0], nvrtc["found_via"], nvrtc["version"]))
    assert seen == {(*route, cuda) for route, cuda in itertools.product(ROUTES.items(), ["12.9", "13.0"])}
    said = []
    for mode, cuda in itertools.product(ROUTES, ["12", "13"]):
        backend_in(tmp_path).prepare(spec_for(mode, cuda), None, said.append)
    assert said == []


@pytest.mark.parametrize("mode", ["wheel", "conda"])
def test_an_image_leaves_a_job_nothing_to_compile(mode, tmp_path):
    lock = backend_in(tmp_path).prepare(spec_for(mode, suite=WITH_SIX[mode]), None, quiet)
    said = in_image(lock, f"python {shlex.join(TELL_IMPORTS)} 2>&1")
    remove_image(lock)
    assert "six.cpython" in said
    assert not COMPILED.findall(said)


def test_a_source_folder_is_built_inside_the_image(tmp_path):
    farm, backend = Farm(tmp_path), backend_in(tmp_path)
    farm.write("project/project.py", f"print({os.getpid()})")
    farm.write(
        "project/setup.py", "import os, setuptools\nassert os.path.isdir('/opt/farm')\nsetuptools.setup(name='p')"
    )
    spec = spec_for(with_packages=(freeze_requirement("project", tmp_path, config_in(tmp_path).home),))
    lock = backend.prepare(spec, None, quiet)
    assert in_image(lock, "python -m project") == f"{os.getpid()}\n"
    assert docker("inspect", "--format={{index .Config.Labels `cuda-farm.image`}}", image_tag(lock)) == "local\n"
    remove_image(lock)

    farm.write("project/setup.py", "raise SystemExit('no compiler')")
    spec = spec_for(with_packages=(freeze_requirement("project", tmp_path, config_in(tmp_path).home),))
    with pytest.raises(Unavailable, match="no compiler"):
        backend.prepare(spec, None, quiet)


def test_a_build_in_an_image_gets_the_headers_of_its_bindings(tmp_path):
    spec = spec_for("custom", with_packages=(write_project(tmp_path / "project"), "cuda-bindings==13.3.1"))
    lock = backend_in(tmp_path).prepare(spec, None, quiet)
    said = in_image(lock, "python -m project; find /run/farm -type f")
    remove_image(lock)
    assert said == "13.3.1 13030\n"


def test_a_runfiles_toolkit_is_moved_out_of_the_loaders_sight_in_custom_mode(tmp_path):
    (tmp_path / "cuda.run").write_text(RUNFILE)
    backend = backend_in(tmp_path, toolkit={"13": {"runfile": "cuda.run"}})
    lock = backend.prepare(spec_for("custom"), None, quiet)
    assert "libnvrtc.so.13" in in_image(lock, "ls /opt/vendor/gpu-sdk/lib64")
    assert not re.search(r"/cuda|gpu-sdk", in_image(lock, "ldconfig -p; ls -d /usr/local/*; find /run/farm"))
    remove_image(lock)
    (tmp_path / "cuda.run").write_text("exit 0")
    with pytest.raises(Unavailable, match="another runfile"):
        backend.prepare(spec_for("custom"), lock, quiet)
