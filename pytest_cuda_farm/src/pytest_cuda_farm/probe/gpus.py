"""The GPUs and their driver, through the driver's library."""

from __future__ import annotations

import ctypes
import os
import sys
import uuid
from ctypes import byref, c_int, c_size_t
from functools import cache
from typing import Any

SUCCESS = 0
_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_Library = ctypes.CDLL  # bound now, because tests patch it
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
ATTRIBUTES = {
    "multiprocessor_count": 16,
    "integrated": 18,
    "can_map_host_memory": 19,
    "compute_mode": 20,
    "tcc_driver": 35,
    "unified_addressing": 41,
    "managed_memory": 83,
    "host_native_atomic_supported": 86,
    "pageable_memory_access": 88,
    "concurrent_managed_access": 89,
    "cooperative_launch": 95,
    "host_register_supported": 99,
    "virtual_memory_management_supported": 102,
    "handle_type_posix_file_descriptor_supported": 103,
    "memory_pools_supported": 115,
    "gpu_direct_rdma_supported": 116,
    "mempool_supported_handle_types": 119,
    "cluster_launch": 120,
    "ipc_event_supported": 125,
    "handle_type_fabric_supported": 128,
    "multicast_supported": 132,
    "host_numa_memory_pools_supported": 142,
    "host_memory_pools_supported": 144,
}
"""Values of CUdevice_attribute, by their names without the prefix."""


def load_driver() -> ctypes.CDLL | None:
    try:
        return _Library(_NAME)
    except OSError:
        return None


def driver_if_loaded() -> ctypes.CDLL | None:
    """Never loads it, and is cheap enough to call after every test."""
    if sys.platform == "win32":
        is_loaded = ctypes.windll.kernel32.GetModuleHandleW(_NAME)
    else:
        is_loaded = _c_library().dlopen(_NAME.encode(), os.RTLD_NOLOAD | os.RTLD_LAZY)
    return load_driver() if is_loaded else None


@cache
def _c_library() -> ctypes.CDLL:
    library = _Library(None)
    library.dlopen.restype = ctypes.c_void_p
    return library


def gpu_facts() -> dict[str, Any]:
    """Asks the driver API, which unlike NVML shows only the GPUs that this process may use. Creates no context."""
    driver = None if os.environ.get("CUDA_VISIBLE_DEVICES") == "" else load_driver()
    count = c_int()
    if driver is None or driver.cuInit(0) != SUCCESS or driver.cuDeviceGetCount(byref(count)) != SUCCESS:
        return {"gpus": []}
    return {"gpus": [_describe(driver, ordinal) for ordinal in range(count.value)]}


def driver_facts() -> dict[str, Any]:
    driver, version = load_driver(), c_int()
    if driver is None or driver.cuDriverGetVersion(byref(version)) != SUCCESS:
        return {"driver": None, "driver_cuda": None}
    return {"driver_cuda": cuda_version(version.value), **_driver_release()}


def cuda_version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _driver_release() -> dict[str, str]:
    try:
        import pynvml
    except ImportError:
        return {}

    try:
        pynvml.nvmlInit()
        return {"driver": pynvml.nvmlSystemGetDriverVersion()}
    except pynvml.NVMLError:
        return {}


def _describe(driver: ctypes.CDLL, ordinal: int) -> dict[str, Any]:
    device, memory = c_int(), c_size_t()
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    driver.cuDeviceGet(byref(device), ordinal)

    def attribute(number: int) -> int | None:
        value = c_int()
        return value.value if driver.cuDeviceGetAttribute(byref(value), number, device) == SUCCESS else None

    gpu: dict[str, Any] = {}
    if driver.cuDeviceGetName(name, len(name), device) == SUCCESS:
        gpu["name"] = name.value.decode(errors="replace")
    # The first version of the call, which is all that a driver before CUDA 11.4 has, gives a MIG instance's parent.
    if getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)(identity, device) == SUCCESS:
        kind = "MIG" if " MIG " in gpu.get("name", "") else "GPU"
        gpu["uuid"] = f"{kind}-{uuid.UUID(bytes=identity.raw)}"
    if major := attribute(_CAPABILITY_MAJOR):
        gpu["compute_capability"] = f"{major}.{attribute(_CAPABILITY_MINOR)}"
    if driver.cuDeviceTotalMem_v2(byref(memory), device) == SUCCESS:
        gpu["memory_mib"] = memory.value // 2**20
    gpu["attributes"] = {key: value for key, number in ATTRIBUTES.items() if (value := attribute(number)) is not None}
    return gpu
