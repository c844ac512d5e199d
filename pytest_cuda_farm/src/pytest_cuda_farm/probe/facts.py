"""Gathers the facts, always in a process of its own: it starts the driver and loads libraries, which may crash."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import shutil
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from ctypes import byref, c_int
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from ..journal import FactsRecord, RecordWriter
from ..outline import UNCOUNTED
from .gpus import cuda_version, driver_facts, gpu_facts

FACTS_FORMAT = 1
PROBE_LIMIT = 60
"""Seconds."""

BINARIES = (
    *("nvcc", "nvdisasm", "cuobjdump", "ptxas", "compute-sanitizer", "cuda-gdb", "nsys", "ncu", "nvidia-smi"),
    *("gcc", "g++", "clang", "clang++", "gdb", "cmake", "git", "mpirun", "mpiexec"),
    *("rocminfo", "hipcc", "sycl-ls", "xpu-smi", "hl-smi", "npu-smi", "xcrun"),  # signs of other vendors
)
VARIABLES = (
    "CUDA_HOME",
    "CUDA_PATH",
    "CONDA_PREFIX",
    "NUMBA_ENABLE_CUDASIM",
    "NUMBA_CUDA_TEST_BIN_DIR",
    "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM",
    "CUDA_PYTHON_TESTING_WITH_COMPUTE_SANITIZER",
    "CUDA_LAUNCH_BLOCKING",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    UNCOUNTED,
)
PIN_FILES = (
    *("pyproject.toml", "setup.cfg", "setup.py", "tox.ini", "*requirements*.txt", "*constraints*.txt"),
    *("requirements/*.txt", ".gitlab-ci.yml", ".github/workflows/*.y*ml"),
)
MAX_PINS = 1000
MAX_PIN_FILE_BYTES = 2**20
_BOUND = r"(?:[<>]=?|[=!~]=) *\d[\w.*+!]{0,40}"
_PIN = re.compile(rf"(?<![\w.-])(\w[\w.-]*)(?:\[[\w, .-]{{0,200}}\])? *({_BOUND}(?: *, *{_BOUND}){{0,8}})")
_VERSION_FUNCTIONS = {
    "cudart": "cudaRuntimeGetVersion",
    "nvrtc": "nvrtcVersion",
    "nvJitLink": "nvJitLinkVersion",
    "nvvm": None,  # nvvmVersion gives the interface's version (2.0), which claims would take for the toolkit's
    "nvfatbin": "nvFatbinVersion",
}
_CHILD = """
import ast, importlib, sys
sys.path[:] = [sys.argv[1], *filter(None, sys.path)]
getattr(importlib.import_module(sys.argv[2]), sys.argv[3])(**ast.literal_eval(sys.argv[4]))
"""


def call_in_child(function: Callable[..., None], **literals: object) -> None:
    """Waits for the child, so that no test meets it. What it doesn't find in time stays unknown."""
    words = str(Path(__file__).parents[2]), function.__module__, function.__name__, ascii(literals)
    nowhere = subprocess.DEVNULL
    with suppress(OSError):
        child = subprocess.Popen([sys.executable, "-c", _CHILD, *words], stdin=nowhere, stdout=nowhere, stderr=nowhere)
        try:
            child.wait(PROBE_LIMIT)
        except subprocess.TimeoutExpired:
            child.kill()  # without waiting: a process that is stuck in the driver never ends


def append_facts(
    file: Path | str,
    env: Mapping[str, str],
    folders: Sequence[str],
    *,
    simulator: bool = False,
    gpus_only: bool = False,
) -> None:
    """Each group is written at once, in case the next one crashes.

    `env` is what the suite sets, as it spells it. `folders` may hold the project's requirements.
    """
    records = RecordWriter(Path(file))
    groups: list[Callable[[], dict[str, Any]]] = [gpu_facts]
    if not gpus_only:
        packages = partial(_package_facts, folders)
        groups = [partial(_interpreter_facts, env, simulator), packages, gpu_facts, driver_facts, _library_facts]
    for group in groups:
        try:
            records.write(FactsRecord(group()))
        except Exception:
            traceback.print_exc()  # its keys stay unknown


def _interpreter_facts(env: Mapping[str, str], simulator: bool) -> dict[str, Any]:
    machine = platform.machine().lower()
    return {
        "format": FACTS_FORMAT,
        "os": platform.system().lower(),
        "wsl": bool(re.search("microsoft|wsl", platform.release(), re.IGNORECASE)),
        "arch": {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine),
        "python": platform.python_version(),
        "simulator": simulator or os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0"),
        "binaries": {name: shutil.which(name) is not None for name in BINARIES},
        "env": {name: os.environ.get(name) for name in VARIABLES} | dict(env),
    }


def _package_facts(folders: Sequence[str]) -> dict[str, Any]:
    packages: dict[str, str] = {}
    for distribution in distributions():
        # Parsing the whole of each description would take most of the probe's time.
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or distribution.read_text("")
        name, version = (re.search(rf"^{key}: *(\S+)", text or "", re.MULTILINE) for key in ("Name", "Version"))
        if name and version:
            packages.setdefault(_normalised(name[1]), version[1])
    pins = read_pins(folders, packages)
    return {"packages": dict(sorted(packages.items()))} | ({} if pins is None else {"pins": pins})


def read_pins(folders: Sequence[str], installed: Mapping[str, str]) -> list[str] | None:
    """The bounds that the project's files put on installed packages, in force or not. None if they are unknown."""
    pins: set[str] = set()
    files = {path for folder in folders for pattern in PIN_FILES for path in Path(folder).glob(pattern)}
    for path in files:
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= MAX_PIN_FILE_BYTES:
                text = re.sub("#.*", "", path.read_text(encoding="utf-8", errors="replace"))
                found = ((_normalised(name), bounds.replace(" ", "")) for name, bounds in _PIN.findall(text))
                pins.update(name + bounds for name, bounds in found if name in installed)
    return sorted(pins) if files and len(pins) <= MAX_PINS else None


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _library_facts() -> dict[str, Any]:
    from cuda import pathfinder  # optional: without it the libraries stay unknown

    libraries: dict[str, dict[str, str | None] | None] = {}
    for name in _VERSION_FUNCTIONS:
        try:
            loaded = pathfinder.load_nvidia_dynamic_lib(name)
        except pathfinder.DynamicLibNotFoundError:
            libraries[name] = None
        except Exception as error:  # it is there but doesn't load, or this pathfinder doesn't know it
            print(f"{name}: {error}", file=sys.stderr)
        else:
            version = _version(name, loaded.abs_path)
            libraries[name] = {"version": version, "found_via": loaded.found_via, "path": loaded.abs_path}
    return {"libraries": libraries}


def _version(name: str, path: str | None) -> str | None:
    symbol = _VERSION_FUNCTIONS[name]
    function = getattr(ctypes.CDLL(path), symbol, None) if path and symbol else None
    if function is None:
        return None
    major, minor = c_int(), c_int()
    if name == "cudart":
        return cuda_version(major.value) if function(byref(major)) == 0 else None
    return f"{major.value}.{minor.value}" if function(byref(major), byref(minor)) == 0 else None
