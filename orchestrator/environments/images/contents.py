"""What goes into an image: the files that the Dockerfiles copy, and the commands that install packages."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path, PurePosixPath

from orchestrator.environments.images.builder import INPUTS, Step
from orchestrator.environments.indexes import Indexes
from orchestrator.environments.resolve.conda import install_conda
from orchestrator.environments.resolve.installer import Installer
from orchestrator.environments.resolve.wheels import unpack_wheels
from orchestrator.environments.toolkit.layout import CUSTOM_TOOLKIT, IMAGE_PREFIX, IMAGE_PYTHON, Layout
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.tools import Command
from orchestrator.model.environment import Mode
from orchestrator.model.job import Lock

UV_PIN = {"uv": metadata.version("uv")}
# A third of the tree's size, which no Python package loads.
_SPARE = ("libnvrtc*.alt.so*", "libnvptxcompiler_static.a")
_UV = "/opt/farm/bin/uv"
# Lists and logs would name the mirror, and apt reads only the lower-case proxy variables.
_INSTALL_SYSTEM_PACKAGES = """
set -e
if command -v apt-get >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    export http_proxy="${http_proxy:-$HTTP_PROXY}" https_proxy="${https_proxy:-$HTTPS_PROXY}"
    apt="apt-get -qq ${SSL_CERT_FILE:+-o Acquire::https::CaInfo=$SSL_CERT_FILE}"
    $apt update
    # From libxml2 2.14 on, the package is named after the library's version.
    xml=$(apt-cache --names-only search '^libxml2(-[0-9]+)?$' | cut -d' ' -f1 | sort | head -n1)
    for name; do
        shift
        if [ "$name" = libxml2 ]; then name=${xml:-$name}; fi
        set -- "$@" "$name"
    done
    $apt install -y --no-install-recommends "$@" >/dev/null
    apt-get clean
    rm -rf /var/lib/apt/lists/* /var/log/apt/*
else
    dnf install -qy "$@"
    dnf clean -q all
    rm -f /var/log/dnf*
fi
"""
# NVIDIA's installer asks the loader for libxml2.so.2. Where the base has a later one, that stands in while it runs.
_RUN_INSTALLER = f"""
set -e
xml=$(ldconfig -p | sed -n 's/.*libxml2\\.so\\.[0-9].* => //p')
case "$xml" in *.so.2*) ;; *)
    mkdir {INPUTS}/lib
    ln -s "$xml" {INPUTS}/lib/libxml2.so.2
    export LD_LIBRARY_PATH="{INPUTS}/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
esac
exec sh {INPUTS}/cuda.run "$@"
"""
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".pyx")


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


def system_step(packages: Sequence[str]) -> Step:
    return Step("system-packages", [_install_system(packages)])


def _install_system(packages: Sequence[str]) -> Command:
    return Command(f"install {', '.join(packages)}", ["sh", "-c", _INSTALL_SYSTEM_PACKAGES, "sh", *packages])


def runfile_step(runfile: Path) -> Step:
    """The toolkit alone: the driver comes from the host. `--override` spares the check for a compiler."""
    options = ["--silent", "--toolkit", "--override", "--no-man-page", f"--tmpdir={INPUTS}"]
    install = Command(f"run {runfile.name}", ["sh", "-c", _RUN_INSTALLER, "sh", *options])
    return Step("runfile", [_install_system(["libxml2"]), install], {"cuda.run": runfile})


def compilers_for(lock: Lock) -> list[str]:
    sources = (file for folder in lock.local.values() if folder.is_dir() for file in folder.rglob("*"))
    return ["g++"] if any(file.suffix in _COMPILED for file in sources) else []


def published_step(lock: Lock, layout: Layout) -> Step:
    return Step("packages", Installer(lock, layout, _UV).published(), cached=True)


def local_step(lock: Lock, layout: Layout, variables: Mapping[str, str]) -> Step:
    installer = Installer(lock, layout, _UV)
    inputs = {installer.place_of(name): frozen for name, frozen in lock.local.items()}
    commands = installer.local(PurePosixPath(INPUTS))
    return Step("local", [replace(each, variables={**variables, **each.variables}) for each in commands], inputs)
