"""Find the facts of this interpreter and machine. Each group is written at once, in case the next one crashes."""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
import traceback
from pathlib import Path
from typing import Any

from .events import EventWriter
from .layout import CODE_FOLDER, FACTS_FORMAT, SPARE_FOLDER
from .order import Order
from .probe_gpus import driver_facts, gpu_facts
from .probe_libraries import library_facts

BINARIES = (
    *("nvcc", "nvdisasm", "cuobjdump", "ptxas", "compute-sanitizer", "cuda-gdb", "nsys", "ncu", "nvidia-smi"),
    *("gcc", "g++", "clang", "clang++", "gdb", "cmake", "git", "mpirun", "mpiexec"),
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
)


def write_facts(folder: Path, file: Path, *, gpus_only: bool) -> int:
    order, events = Order.read(folder), EventWriter(file)
    groups = [gpu_facts]
    if not gpus_only:
        events.emit("facts", facts=_interpreter_facts(order))
        groups = [_package_facts, gpu_facts, driver_facts, library_facts]
    # Last on the path, so the environment's own copies win. They have no metadata, so they aren't among the packages.
    sys.path.append(str(folder / CODE_FOLDER / SPARE_FOLDER))
    for group in groups:
        try:
            events.emit("facts", facts=group())
        except Exception:
            traceback.print_exc()  # its keys stay unknown
    return 0


def _interpreter_facts(order: Order) -> dict[str, Any]:
    machine = platform.machine().lower()
    return {
        "format": FACTS_FORMAT,
        "os": platform.system().lower(),
        "wsl": bool(re.search("microsoft|wsl", platform.release(), re.IGNORECASE)),
        "arch": {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine),
        "python": platform.python_version(),
        "simulator": order.simulator or os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0"),
        "binaries": {name: shutil.which(name) is not None for name in BINARIES},
        # The order's own text, in which `{source}` is the same for every attempt.
        "env": {name: os.environ.get(name) for name in VARIABLES} | order.env,
    }


def _package_facts() -> dict[str, Any]:
    from importlib.metadata import distributions

    packages: dict[str, str] = {}
    for distribution in distributions():
        # Parsing the whole of each description would take most of the probe's time.
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or distribution.read_text("")
        name, version = (re.search(rf"^{key}: *(\S+)", text or "", re.MULTILINE) for key in ("Name", "Version"))
        if name and version:
            packages.setdefault(re.sub(r"[-_.]+", "-", name[1]).lower(), version[1])
    return {"packages": dict(sorted(packages.items()))}
