"""The CUDA driver's library, by ctypes."""

from __future__ import annotations

import ctypes
import os
import sys

SUCCESS = 0
_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def load_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_NAME)
    except OSError:
        return None


def driver_if_loaded(_open: type[ctypes.CDLL] = ctypes.CDLL) -> ctypes.CDLL | None:
    """Never loads it. `_open` is bound early because tests patch `ctypes.CDLL`."""
    try:
        if sys.platform == "win32":
            return _open(_NAME) if ctypes.windll.kernel32.GetModuleHandleW(_NAME) else None
        return _open(_NAME, mode=os.RTLD_NOLOAD)
    except OSError:
        return None
