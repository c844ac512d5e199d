"""The CUDA driver's library, by ctypes."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache

SUCCESS = 0
_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_Library = ctypes.CDLL  # bound now, because tests patch it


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
