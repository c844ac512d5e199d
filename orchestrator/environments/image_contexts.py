"""Downloads and lays out, on this machine, what the Dockerfiles copy."""

import shutil
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path, PurePosixPath

from orchestrator.environments.conda import install_conda
from orchestrator.environments.indexes import Indexes
from orchestrator.environments.layout import CUSTOM_TOOLKIT, IMAGE_PREFIX, IMAGE_PYTHON
from orchestrator.environments.recipes import Target
from orchestrator.environments.wheels import unpack_wheels
from orchestrator.model.environment import Mode
from orchestrator.model.lock import Lock

UV_PIN = {"uv": metadata.version("uv")}
# A third of the tree's size, which no Python package loads.
_SPARE = ("libnvrtc*.alt.so*", "libnvptxcompiler_static.a")


def fill_base(target: Target, indexes: Indexes, context: Path) -> None:
    unpack_wheels(UV_PIN, target, context / "wheel", indexes)
    (context / "wheel/bin/uv").rename(context / "uv")
    shutil.rmtree(context / "wheel")


def fill_python(lock: Lock, target: Target, indexes: Indexes, context: Path) -> None:
    install_conda(lock.conda, target.platform, context / "python", indexes, IMAGE_PYTHON)


def toolkit_pins(lock: Lock, mode: Mode) -> Mapping[str, str]:
    return {Mode.WHEEL: lock.toolkit_wheels, Mode.CONDA: lock.conda}.get(mode, lock.toolkit_tree)


def fill_toolkit(lock: Lock, target: Target, indexes: Indexes, context: Path) -> None:
    toolkit, pins = context / "toolkit", toolkit_pins(lock, target.mode)
    toolkit.mkdir()
    if not pins:
        return
    match target.mode:
        case Mode.WHEEL:
            unpack_wheels(pins, target, toolkit, indexes)
        case Mode.CONDA:
            install_conda(pins, target.platform, toolkit, indexes, IMAGE_PREFIX)
        case Mode.SYSTEM:
            _lay_out_tree(pins, target, toolkit, PurePosixPath(f"/usr/local/cuda-{target.cuda}"), indexes)
            (toolkit / "cuda").symlink_to(f"cuda-{target.cuda}")
        case Mode.CUSTOM:
            _lay_out_tree(pins, target, toolkit, PurePosixPath(CUSTOM_TOOLKIT), indexes)


def _lay_out_tree(
    pins: Mapping[str, str], target: Target, parent: Path, destination: PurePosixPath, indexes: Indexes
) -> None:
    """conda's packages hold the folders of NVIDIA's installer, among conda's own."""
    tree = parent / destination.name
    install_conda(pins, target.platform, tree, indexes, destination)
    for path in tree.iterdir():
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.name not in ("bin", "nvvm", "targets"):
            shutil.rmtree(path)
    for pattern in _SPARE:
        for path in tree.glob(f"targets/*/lib/{pattern}"):
            path.unlink()
    (tree / "include").symlink_to(f"targets/{target.toolkit_architecture}/include")
    (tree / "lib64").symlink_to(f"targets/{target.toolkit_architecture}/lib")
