"""The commands that install into an image: system packages, NVIDIA's runfile and Python packages."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from orchestrator.environments.image_builder import INPUTS, Command, Step
from orchestrator.environments.layout import Layout
from orchestrator.environments.local_packages import read_package
from orchestrator.environments.wheels import install_local, install_published
from orchestrator.model.lock import Lock

_UV = "/opt/farm/bin/uv"
# Lists and logs would name the mirror, and apt reads only the lower-case proxy variables.
_INSTALL_SYSTEM_PACKAGES = """
set -e
if command -v apt-get >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    export http_proxy="${http_proxy:-$HTTP_PROXY}" https_proxy="${https_proxy:-$HTTPS_PROXY}"
    apt="apt-get -qq ${SSL_CERT_FILE:+-o Acquire::https::CaInfo=$SSL_CERT_FILE}"
    $apt update
    $apt install -y --no-install-recommends "$@" >/dev/null
    apt-get clean
    rm -rf /var/lib/apt/lists/* /var/log/apt/*
else
    dnf install -qy "$@"
    dnf clean -q all
    rm -f /var/log/dnf*
fi
"""
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".pyx")


def system_step(packages: Sequence[str]) -> Step:
    return Step("system-packages", [_install_system(packages)])


def _install_system(packages: Sequence[str]) -> Command:
    return Command(f"install {', '.join(packages)}", ["sh", "-c", _INSTALL_SYSTEM_PACKAGES, "sh", *packages])


def runfile_step(runfile: Path) -> Step:
    """The toolkit alone: the driver comes from the host. `--override` spares the check for a compiler."""
    options = ["--silent", "--toolkit", "--override", "--no-man-page", f"--tmpdir={INPUTS}"]
    install = Command(f"run {runfile.name}", ["sh", f"{INPUTS}/cuda.run", *options])
    return Step("runfile", [_install_system(["libxml2"]), install], {"cuda.run": runfile})


def compilers_for(lock: Lock) -> list[str]:
    sources = (file for folder in lock.local.values() if folder.is_dir() for file in folder.rglob("*"))
    return ["g++"] if any(file.suffix in _COMPILED for file in sources) else []


def published_step(lock: Lock, layout: Layout) -> Step:
    words = [_UV, *install_published(lock, layout).words]
    return Step("packages", [Command("install Python packages", words)], cached=True)


def local_step(lock: Lock, layout: Layout, variables: Mapping[str, str]) -> Step:
    commands, inputs = [], {}
    for name, frozen in lock.local.items():
        inputs[f"local/{frozen.name}"] = frozen
        copy = PurePosixPath(INPUTS, "local", frozen.name)
        call = install_local(name, copy, lock, layout, with_dependencies=read_package(frozen).requires is None)
        commands.append(Command(f"install {name}", [_UV, *call.words], {**variables, **call.variables}))
    return Step("local", commands, inputs)
