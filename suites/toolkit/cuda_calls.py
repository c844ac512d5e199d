"""Calls the toolkit's C libraries through ctypes, so that the tests depend on nothing but the toolkit."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

import pytest
from cuda.pathfinder import load_nvidia_dynamic_lib

JITLINK_PTX = 2
JITLINK_LTOIR = 3


@functools.cache
def library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)


def call(name: str, function: str, *arguments: object) -> None:
    status = getattr(library(name), function)(*arguments)
    assert status == 0, f"{function} returned {status}"


def version(name: str, function: str) -> tuple[int, int]:
    major, minor = c_int(), c_int()
    call(name, function, byref(major), byref(minor))
    return major.value, minor.value


def since(major: int, minor: int) -> None:
    """Skips a test of something that the toolkit's minor doesn't have yet."""
    if version("nvrtc", "nvrtcVersion") < (major, minor):
        pytest.skip(f"Requires CUDA toolkit {major}.{minor}+")


def strings(texts: Sequence[str]) -> ctypes.Array[c_char_p]:
    return (c_char_p * len(texts))(*(text.encode() for text in texts))


def output(name: str, getter: str, handle: c_void_p, suffix: str = "") -> bytes:
    """Every result comes in two calls: one for its size, one for its bytes."""
    size = c_size_t()
    call(name, f"{getter}Size{suffix}", handle, byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    call(name, getter + suffix, handle, buffer)
    return buffer.raw


def compile_source(source: str, product: str, *options: str) -> bytes:
    """`product` is PTX, CUBIN or LTOIR."""
    program = c_void_p()
    call("nvrtc", "nvrtcCreateProgram", byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        status = library("nvrtc").nvrtcCompileProgram(program, len(options), strings(options))
        assert status == 0, output("nvrtc", "nvrtcGetProgramLog", program).decode()
        return output("nvrtc", f"nvrtcGet{product}", program)
    finally:
        call("nvrtc", "nvrtcDestroyProgram", byref(program))


def link(inputs: Sequence[bytes], kind: int, *options: str) -> bytes:
    # Only these versioned names are exported by every release of a major.
    suffix = f"_{version('nvrtc', 'nvrtcVersion')[0]}_0"
    linker = c_void_p()
    call("nvJitLink", f"__nvJitLinkCreate{suffix}", byref(linker), len(options), strings(options))
    try:
        for code in inputs:
            call("nvJitLink", f"__nvJitLinkAddData{suffix}", linker, kind, code, c_size_t(len(code)), b"input")
        call("nvJitLink", f"__nvJitLinkComplete{suffix}", linker)
        return output("nvJitLink", "__nvJitLinkGetLinkedCubin", linker, suffix)
    finally:
        call("nvJitLink", f"__nvJitLinkDestroy{suffix}", byref(linker))
