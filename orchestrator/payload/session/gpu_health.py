"""Tells whether this process can still use its GPU, without creating a context or blocking on one."""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_int, c_uint, c_void_p
from time import monotonic, sleep

from pytest_cuda_farm.probe.gpus import SUCCESS, driver_if_loaded

_FATAL = {
    46: "CUDA_ERROR_DEVICE_UNAVAILABLE",
    214: "CUDA_ERROR_ECC_UNCORRECTABLE",
    220: "CUDA_ERROR_NVLINK_UNCORRECTABLE",
    226: "CUDA_ERROR_CONTAINED",
    700: "CUDA_ERROR_ILLEGAL_ADDRESS",
    702: "CUDA_ERROR_LAUNCH_TIMEOUT",
    710: "CUDA_ERROR_ASSERT",
    714: "CUDA_ERROR_HARDWARE_STACK_ERROR",
    715: "CUDA_ERROR_ILLEGAL_INSTRUCTION",
    716: "CUDA_ERROR_MISALIGNED_ADDRESS",
    717: "CUDA_ERROR_INVALID_ADDRESS_SPACE",
    718: "CUDA_ERROR_INVALID_PC",
    719: "CUDA_ERROR_LAUNCH_FAILED",
    721: "CUDA_ERROR_TENSOR_MEMORY_LEAK",
    999: "CUDA_ERROR_UNKNOWN",
}
_NOT_READY = 600
_CAPTURE_MODE_RELAXED = 2
_KERNEL_PATIENCE = 0.1
"""Seconds to wait for kernels that a test left running, so that their fault is given to that test."""
_CONTROL_DEVICE = "/dev/nvidiactl"
_access = os.access  # tests patch `os`


class GpuHealth:
    def __init__(self, *, synchronize: bool = False) -> None:
        """With `synchronize` it does block, until every kernel has ended and a sanitizer has written its reports."""
        self._synchronize = synchronize
        self._driver: ctypes.CDLL | None = None
        self._had_devices = False
        self._had_access = _can_open_control_device()

    def fault(self) -> str | None:
        # A container that loses its device permissions keeps its open handles, so the driver doesn't notice.
        if self._had_access and not _can_open_control_device():
            return f"no access to {_CONTROL_DEVICE}"
        self._driver = self._driver or driver_if_loaded()
        try:
            return self._driver_fault(self._driver) if self._driver else None
        except AttributeError:  # a suite's own stand-in for the driver
            return None

    def _driver_fault(self, driver: ctypes.CDLL) -> str | None:
        count = c_int()
        status = driver.cuDeviceGetCount(byref(count))
        if status != SUCCESS or not count.value:
            return _FATAL.get(status, "no GPU") if self._had_devices or status in _FATAL else None
        self._had_devices = True
        current = c_void_p()
        statuses = [driver.cuCtxGetCurrent(byref(current))]
        if current:
            statuses.append(_current_status(driver, self._synchronize))
        else:  # fixtures often pop the context that the next test will push again
            statuses += [_primary_status(driver, device, self._synchronize) for device in range(count.value)]
        return next((_FATAL[status] for status in statuses if status in _FATAL), None)


def _primary_status(driver: ctypes.CDLL, device: int, synchronize: bool) -> int:
    flags, active, context = c_uint(), c_int(), c_void_p()
    status = int(driver.cuDevicePrimaryCtxGetState(device, byref(flags), byref(active)))
    if status != SUCCESS or not active.value:
        return status
    status = int(driver.cuDevicePrimaryCtxRetain(byref(context), device))
    if status != SUCCESS:
        return status
    status = driver.cuCtxPushCurrent_v2(context)
    if status == SUCCESS:
        status = _current_status(driver, synchronize)
        driver.cuCtxPopCurrent_v2(byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(device)
    return status


def _current_status(driver: ctypes.CDLL, synchronize: bool) -> int:
    """A query would invalidate a graph capture that a fixture holds open, hence the two precautions."""
    status: int = driver.cuStreamIsCapturing(None, byref(c_int()))
    if status != SUCCESS:
        return status
    mode = c_int(_CAPTURE_MODE_RELAXED)
    driver.cuThreadExchangeStreamCaptureMode(byref(mode))
    if synchronize:
        driver.cuCtxSynchronize()
    deadline = monotonic() + _KERNEL_PATIENCE
    while (status := driver.cuStreamQuery(None)) == _NOT_READY and monotonic() < deadline:
        sleep(0.001)
    driver.cuThreadExchangeStreamCaptureMode(byref(mode))
    return status


def _can_open_control_device() -> bool:
    """The kernel asks the container's rules for this too. Unlike opening it, that never enters the driver."""
    return _access(_CONTROL_DEVICE, os.R_OK)
