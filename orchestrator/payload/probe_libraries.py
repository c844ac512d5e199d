"""The probe's view of the toolkit's libraries, as cuda-pathfinder finds them."""

from __future__ import annotations

import ctypes
import sys
from ctypes import byref, c_int
from typing import Any

from .probe_gpus import cuda_version

_VERSION_FUNCTIONS = {
    "cudart": "cudaRuntimeGetVersion",
    "nvrtc": "nvrtcVersion",
    "nvJitLink": "nvJitLinkVersion",
    "nvvm": None,  # nvvmVersion gives the interface's version (2.0), which claims would take for the toolkit's
    "nvfatbin": "nvFatbinVersion",
}


def library_facts() -> dict[str, Any]:
    from cuda import pathfinder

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
