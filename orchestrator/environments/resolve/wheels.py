"""Python packages through uv: from requirements to pins."""

import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from orchestrator.environments.indexes import Indexes
from orchestrator.environments.resolve.conda import python_of_this_machine
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.tools import run_tool
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import Lock

UV_OPTIONS = ("--no-config", "--no-python-downloads", "--no-progress", "--color=never", "--quiet")
MAX_RELEASES = 200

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
    return _compile(requirements, target, indexes, ["--refresh", *(["--resolution=lowest"] if oldest else [])], keep)


def releases_between(name: str, one: str, other: str, target: Target, indexes: Indexes) -> list[str]:
    """From `one` to `other`, without either. None is yanked, and pre-releases count only if an end is one.

    uv is asked for the newest again and again, since it alone knows every index, password and fitting wheel.
    """
    try:
        low, high = sorted(map(Version, (one, other)))
    except InvalidVersion as error:
        raise Unavailable(str(error)) from error
    options = ["--no-deps", f"--prerelease={'allow' if low.is_prerelease or high.is_prerelease else 'disallow'}"]
    found: list[str] = []
    while len(found) < MAX_RELEASES:
        top = Version(found[-1]) if found else high
        wanted = f"{name}>={low.public},!={low.public},<={top.public},!={top.public}"
        try:
            found.append(_compile([wanted], target, indexes, options if found else [*options, "--refresh"])[name])
        except Unavailable as error:
            if broken := re.search(r"Failed to (?:download and )?build `[\w.-]+==([^`]+)`", str(error)):
                found.append(broken[1])
            elif "No solution found" in str(error):
                return found if high == Version(one) else found[::-1]
            else:
                raise
    raise Unavailable(f"there are more than {MAX_RELEASES}")


def _compile(
    requirements: Sequence[str], target: Target, indexes: Indexes, options: Sequence[str], keep: Sequence[str] = ()
) -> dict[str, str]:
    # uv has no option for free-threaded wheels. It chooses them when the interpreter that it is given is so.
    python = python_of_this_machine(target.python_conda, indexes) if target.is_free_threaded else sys.executable
    words = ["pip", "compile", "-", "--no-header", "--no-annotate", *options, *_for_target(target, python)]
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
