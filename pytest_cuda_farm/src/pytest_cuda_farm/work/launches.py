"""Counts this process's kernel and graph launches through CUPTI, which sees those of every library."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_uint32, c_void_p
from pathlib import Path

from ..outline import uncounted_kernels

GRAPH = "(graph)"

_DRIVER_API = 1
_EXIT = 1
_MOST_CALLBACK_IDS = 2000
_MOST_KERNELS = 64
_LAUNCHING = re.compile(rb"cu(LaunchKernel|LaunchCooperativeKernel|GraphLaunch)")
# A tool that is injected into the process subscribes only when CUDA starts, and would lose to this subscriber.
_TOOLS = (
    "CUDA_INJECTION64_PATH",
    "NV_SANITIZER_INJECTION_PORT_BASE",
    "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
    "NSYS_PROFILING_SESSION_ID",
)
_WHEEL_FOLDERS = ("nvidia/cu*/lib",)
_TOOLKIT_FOLDERS = ("lib", "lib64", "extras/CUPTI/lib64")


class _CallbackData(ctypes.Structure):
    """The start of CUpti_CallbackData."""

    _fields_ = (
        ("site", c_int),
        ("function", c_char_p),
        ("parameters", c_void_p),
        ("status", POINTER(c_int)),
        ("symbol", c_char_p),
    )


_Callback = CFUNCTYPE(None, c_void_p, c_int, c_uint32, POINTER(_CallbackData))


class Launches:
    """A process can have one subscriber. While this isn't it, launches are unknown."""

    def __init__(self) -> None:
        self._cupti = _load()
        self._subscriber: c_void_p | None = None
        self._callback = _Callback(self._on_call)
        self._is_graph: dict[int, bool] = {}
        self._symbols: dict[bytes | None, int] = {}
        self._uncounted = uncounted_kernels(os.environ)

    def subscribe(self) -> None:
        if self._subscriber or not self._cupti:
            return
        subscriber = c_void_p()
        if self._cupti.cuptiSubscribe(byref(subscriber), self._callback, None):
            self._cupti = None
            return
        self._subscriber = subscriber
        self._is_graph = self._is_graph or dict(_launching_calls(self._cupti))
        refused = [self._cupti.cuptiEnableCallback(1, subscriber, _DRIVER_API, call) for call in self._is_graph]
        if any(refused) or not refused:
            self.unsubscribe()
            self._cupti = None

    def unsubscribe(self) -> None:
        if self._cupti and self._subscriber:
            self._cupti.cuptiUnsubscribe(self._subscriber)
        self._subscriber = None

    def take(self) -> tuple[int, list[str]] | None:
        """The launches since the last call, and the names of their kernels."""
        symbols, self._symbols = self._symbols, {}
        if not self._subscriber:
            return None
        names = {symbol: kernel_name((symbol or b"").decode(errors="replace")) for symbol in symbols}
        counted = [symbol for symbol in symbols if names[symbol] not in self._uncounted]
        return sum(symbols[it] for it in counted), sorted({names[it] for it in counted if it})[:_MOST_KERNELS]

    def _on_call(self, _: int | None, domain: int, call: int, pointer: ctypes._Pointer[_CallbackData]) -> None:
        data = pointer[0]
        if data.site == _EXIT and data.status[0] == 0:
            symbol = GRAPH.encode() if self._is_graph.get(call) else data.symbol
            self._symbols[symbol] = self._symbols.get(symbol, 0) + 1


def kernel_name(symbol: str) -> str:
    """The last name in a mangled symbol, without what varies: argument types, and Numba's counter of functions."""
    if not (start := re.match(r"_ZN?[KL]?(?=\d)", symbol)):
        return symbol[:100]
    name, rest = symbol, symbol[start.end() :]
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length.group())
        name, rest = rest[length.end() : end], rest[end:]
        if not symbol.startswith("_ZN"):
            break
    return name[:100]


def _launching_calls(cupti: ctypes.CDLL) -> Iterator[tuple[int, bool]]:
    """Their ids differ between releases, so they are found by name."""
    name = c_char_p()
    for call in range(1, _MOST_CALLBACK_IDS):
        if cupti.cuptiGetCallbackName(_DRIVER_API, call, byref(name)) == 0 and _LAUNCHING.match(name.value or b""):
            yield call, b"Graph" in (name.value or b"")


def _load() -> ctypes.CDLL | None:
    if any(name in os.environ for name in _TOOLS) or os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        return None
    if not _library("libcuda.so.1"):
        return None
    return next(filter(None, map(_library, _candidates())), None)


def _candidates() -> Iterator[str]:
    """Wheels first: a framework that brings its own CUPTI must not be handed another of the same name."""
    roots = [os.environ.get(name) for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")]
    places = [(root, _WHEEL_FOLDERS) for root in sys.path] + [
        (root, _TOOLKIT_FOLDERS) for root in (*roots, "/usr/local/cuda")
    ]
    for root, folders in places:
        for folder in folders if root else ():
            yield from sorted(map(str, Path(str(root)).glob(f"{folder}/libcupti.so.??")), reverse=True)
    yield from ("libcupti.so.13", "libcupti.so.12")


def _library(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None
