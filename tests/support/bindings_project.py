"""A project that, like cuda-core, builds only against the `cuda.h` minor of the bindings in its build."""

PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "hooks"
backend-path = ["."]

[project]
name = "project"
version = "1"

[tool.setuptools]
py-modules = ["project"]
"""
HOOKS = r"""
import os, re
from importlib.metadata import version
from pathlib import Path

from setuptools import build_meta


def get_requires_for_build_wheel(config_settings=None):
    return ["cuda-bindings==13.*"]


def build_wheel(*arguments, **options):
    include, bindings = Path(os.environ["CUDA_HOME"], "include"), version("cuda-bindings")
    header = int(re.search(r"define CUDA_VERSION (\d+)", (include / "cuda.h").read_text())[1])
    assert bindings.startswith(f"13.{header // 10 % 100}."), (bindings, header)
    assert (include / "crt/host_defines.h").is_file() and (include / "nvrtc.h").is_file()
    Path("project.py").write_text(f"print({bindings!r}, {header})")
    return build_meta.build_wheel(*arguments, **options)
"""


def write_project(folder):
    """The installed module prints the bindings and the header of its build."""
    folder.mkdir()
    (folder / "pyproject.toml").write_text(PYPROJECT)
    (folder / "hooks.py").write_text(HOOKS)
    return str(folder)
