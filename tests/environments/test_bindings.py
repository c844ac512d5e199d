"""Source folders that are compiled against cuda-bindings."""

import subprocess
from pathlib import Path

import pytest

from orchestrator.environments.prefixes import prepare_prefix
from orchestrator.environments.resolve.installer import build_against
from orchestrator.environments.toolkit.layout import Layout
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.model.job import Lock
from tests.support.bindings_project import write_project
from tests.support.docker_engine import config_in, quiet, spec_for

TARGET = Target.of(spec_for().environment)


@pytest.mark.indexes
@pytest.mark.usefixtures("shared_cache")
def test_a_build_gets_the_headers_of_the_environments_bindings_and_the_tests_do_not(tmp_path):
    spec = spec_for(with_packages=(write_project(tmp_path / "my project"), "cuda-bindings==13.3.1"))
    lock = prepare_prefix(spec, None, config_in(tmp_path), tmp_path / "my prefixes", quiet)
    layout = Layout(TARGET, tmp_path / "my prefixes" / lock.key)
    assert subprocess.check_output([layout.python, "-Im", "project"], text=True) == "13.3.1 13030\n"
    assert "define CUDA_VERSION 13000" in Path(layout.cuda_home, "include/cuda.h").read_text()
    (note,) = lock.notes
    assert "headers of CUDA 13.3" in note
    assert "runs on CUDA 13.0" in note


@pytest.mark.parametrize(
    ("pyproject", "installed", "expected"),
    [
        ('[build-system]\nrequires = ["cuda_bindings>=13"]', "13.5.1", ("13.5", "cuda-bindings==13.5.1")),
        ('[build-system]\nrequires = ["cuda-bindings==13.3.1"]', "13.5.1", ("13.3", "cuda-bindings==13.3.*")),
        ('[build-system]\nrequires = ["cuda-bindings"]', "12.9.4", None),
        ('[project]\ndependencies = ["cuda-bindings"]', "13.5.1", None),
    ],
)
def test_what_a_project_is_built_against(pyproject, installed, expected, tmp_path):
    (tmp_path / "pyproject.toml").write_text(pyproject)
    lock = Lock(key="", packages={"cuda-bindings": installed}, local={"project": tmp_path})
    assert build_against("project", lock, TARGET) == expected


def test_local_bindings_tell_their_header_whatever_their_version(tmp_path):
    (tmp_path / "cuda/bindings").mkdir(parents=True)
    (tmp_path / "cuda/bindings/cydriver.pxd").write_text("cdef enum: CUDA_VERSION = 13060\n")
    local = {"cuda-bindings": tmp_path, "project": Path(write_project(tmp_path / "project"))}
    lock = Lock(key="", packages={"cuda-bindings": "13.5.1"}, local=local)
    assert build_against("project", lock, TARGET) == ("13.6", None)
