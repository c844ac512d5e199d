"""Python packages through uv: from requirements to pins."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from orchestrator.environments.indexes import Indexes
from orchestrator.environments.resolve.conda import python_of_this_machine
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.tools import run_tool
from orchestrator.model.job import Lock

UV_OPTIONS = ("--no-config", "--no-python-downloads", "--no-progress", "--color=never", "--quiet")

_UV_PLATFORMS = {
    "linux-64": "x86_64-manylinux_2_28",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "win-64": "x86_64-pc-windows-msvc",
}


def pin_lines(pins: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in sorted(pins.items())]


def resolve_wheels(
    requirements: Sequence[str], target: Target, indexes: Indexes, *, oldest: bool = False, keep: Sequence[str] = ()
) -> dict[str, str]:
    """The pins in `keep` hold wherever the requirements allow them."""
    # uv has no option for free-threaded wheels. It chooses them when the interpreter that it is given is so.
    python = python_of_this_machine(target.python_conda, indexes) if target.is_free_threaded else sys.executable
    words = ["pip", "compile", "-", "--no-header", "--no-annotate", "--refresh", *_for_target(target, python)]
    words += ["--resolution=lowest"] if oldest else []
    task = f"resolve Python packages for {target.platform} and Python {target.python}"
    with tempfile.TemporaryDirectory() as scratch:
        # uv prefers the versions that its output file holds already.
        output = Path(scratch, "pins.txt")
        output.write_text("\n".join(keep), encoding="utf-8")
        command = [find_uv_bin(), *UV_OPTIONS, *words, f"--output-file={output}"]
        run_tool(task, command, indexes.local_variables(), "\n".join(requirements))
        listing = output.read_text(encoding="utf-8")
    return {name: version for name, _, version in (line.partition("==") for line in listing.split())}


def unpack_wheels(pins: Mapping[str, str], target: Target, folder: Path, indexes: Indexes) -> None:
    """For an image, whose platform may not be this machine's. Runs none of the packages' code."""
    words = ["pip", "install", "--no-deps", "--no-build", "--target", str(folder), *_for_target(target, sys.executable)]
    run_tool("download wheels", [find_uv_bin(), *UV_OPTIONS, *words, *pin_lines(pins)], indexes.local_variables())


def _for_target(target: Target, python: str | Path) -> list[str]:
    platform = _UV_PLATFORMS[target.platform]
    return ["--python", str(python), "--python-version", target.python_version, "--python-platform", platform]


def published_pins(lock: Lock) -> dict[str, str]:
    return {name: version for name, version in lock.packages.items() if name not in lock.local}
