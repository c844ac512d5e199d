"""Python packages through uv: from requirements to pins, and the commands that install a lock."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from uv import find_uv_bin

from orchestrator.environments.indexes import Indexes
from orchestrator.environments.layout import Layout
from orchestrator.environments.recipes import Target
from orchestrator.environments.tools import run_tool
from orchestrator.model.lock import Lock

UV_OPTIONS = ("--no-config", "--no-python-downloads", "--no-progress", "--color=never", "--quiet")

_UV_PLATFORMS = {
    "linux-64": "x86_64-manylinux_2_28",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "win-64": "x86_64-pc-windows-msvc",
}


class Installation(NamedTuple):
    """One call of uv inside an environment."""

    words: list[str]
    variables: dict[str, str]


def pin_lines(pins: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in sorted(pins.items())]


def resolve_wheels(requirements: Sequence[str], target: Target, indexes: Indexes) -> dict[str, str]:
    words = ["pip", "compile", "-", "--no-header", "--no-annotate", "--refresh", *_for_target(target)]
    task = f"resolve Python packages for {target.platform} and Python {target.python}"
    listing = run_tool(task, [find_uv_bin(), *UV_OPTIONS, *words], indexes.local_variables(), "\n".join(requirements))
    return {name: version for name, _, version in (line.partition("==") for line in listing.split())}


def unpack_wheels(pins: Mapping[str, str], target: Target, folder: Path, indexes: Indexes) -> None:
    """For an image, whose platform may not be this machine's. Runs none of the packages' code."""
    words = ["pip", "install", "--no-deps", "--no-build", "--target", str(folder), *_for_target(target)]
    run_tool("download wheels", [find_uv_bin(), *UV_OPTIONS, *words, *pin_lines(pins)], indexes.local_variables())


def _for_target(target: Target) -> list[str]:
    platform = _UV_PLATFORMS[target.platform]
    return ["--python", sys.executable, "--python-version", target.python, "--python-platform", platform]


def published_pins(lock: Lock) -> dict[str, str]:
    return {name: version for name, version in lock.packages.items() if name not in lock.local}


def install_published(lock: Lock, layout: Layout) -> Installation:
    return Installation([*_install_into(layout), "--no-deps", *pin_lines(published_pins(lock))], {})


def install_local(name: str, path: PurePath, lock: Lock, layout: Layout, *, with_dependencies: bool) -> Installation:
    words = [*_install_into(layout), "--no-cache", "--no-sources", *([] if with_dependencies else ["--no-deps"])]
    # A frozen folder has no git history from which setuptools-scm could take the version.
    variables = {"SETUPTOOLS_SCM_PRETEND_VERSION_FOR_" + name.upper().replace("-", "_"): lock.packages.get(name, "0")}
    return Installation([*words, str(path)], variables)


def _install_into(layout: Layout) -> list[str]:
    return [*UV_OPTIONS, "pip", "install", "--python", str(layout.python), "--compile-bytecode"]
