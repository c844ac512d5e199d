"""A kernel in two parts is compiled, linked, packed and launched."""

from ctypes import addressof, byref, c_int, c_size_t, c_uint64, c_void_p, create_string_buffer, sizeof

import pytest
from cuda.pathfinder import find_nvidia_header_directory
from cuda_calls import JITLINK_LTOIR, JITLINK_PTX, call, compile_source, link, since

ELF = b"\x7fELF"
FATBIN = b"\x50\xed\x55\xba"
FATBIN_ARCHITECTURE = b"80"
COMPUTE_CAPABILITY_ATTRIBUTES = (75, 76)

HELPER = "__device__ int square(int x) { return x * x; }"
KERNEL = """
extern __device__ int square(int x);
extern "C" __global__ void squares(int *out) { out[threadIdx.x] = square(threadIdx.x); }
"""
WHOLE = HELPER + KERNEL


def linked_kernel(architecture):
    parts = [compile_source(part, "PTX", f"-arch=compute_{architecture}", "-rdc=true") for part in (KERNEL, HELPER)]
    return link(parts, JITLINK_PTX, f"-arch=sm_{architecture}")


def test_compiles_to_ptx():
    assert b".entry squares" in compile_source(WHOLE, "PTX", "-arch=compute_80")


def test_compiles_with_the_toolkits_headers():
    source = '#include <cuda_fp16.h>\nextern "C" __global__ void twice(__half *x) { *x = __hadd(*x, *x); }'
    assert b"add.f16" in compile_source(
        source, "PTX", "-arch=compute_80", f"-I{find_nvidia_header_directory('cudart')}"
    )


def test_links_two_parts():
    cubin = linked_kernel(80)
    assert cubin.startswith(ELF)
    assert b"squares" in cubin


def test_links_with_link_time_optimisation():
    parts = [compile_source(part, "LTOIR", "-arch=compute_80", "-rdc=true", "-dlto") for part in (KERNEL, HELPER)]
    assert link(parts, JITLINK_LTOIR, "-arch=sm_80", "-lto").startswith(ELF)


def test_packs_a_fatbin():
    since(12, 4)
    cubin = compile_source(WHOLE, "CUBIN", "-arch=sm_80")
    packer, size = c_void_p(), c_size_t()
    call("nvfatbin", "nvFatbinCreate", byref(packer), None, c_size_t(0))
    call("nvfatbin", "nvFatbinAddCubin", packer, cubin, c_size_t(len(cubin)), FATBIN_ARCHITECTURE, b"squares")
    call("nvfatbin", "nvFatbinSize", packer, byref(size))
    fatbin = create_string_buffer(size.value)
    call("nvfatbin", "nvFatbinGet", packer, fatbin)
    call("nvfatbin", "nvFatbinDestroy", byref(packer))
    assert fatbin.raw.startswith(FATBIN)


@pytest.fixture
def architecture():
    """Of the first GPU, whose context is current during the test."""
    device, context, major, minor = c_int(), c_void_p(), c_int(), c_int()
    call("cuda", "cuInit", 0)
    call("cuda", "cuDeviceGet", byref(device), 0)
    for value, attribute in zip((major, minor), COMPUTE_CAPABILITY_ATTRIBUTES, strict=True):
        call("cuda", "cuDeviceGetAttribute", byref(value), attribute, device)
    call("cuda", "cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuda", "cuCtxSetCurrent", context)
    yield f"{major.value}{minor.value}"
    call("cuda", "cuDevicePrimaryCtxRelease_v2", device)


@pytest.mark.gpu
def test_launches(architecture):
    module, kernel, memory, result = c_void_p(), c_void_p(), c_uint64(), (c_int * 32)()
    call("cuda", "cuModuleLoadData", byref(module), linked_kernel(architecture))
    call("cuda", "cuModuleGetFunction", byref(kernel), module, b"squares")
    call("cuda", "cuMemAlloc_v2", byref(memory), c_size_t(sizeof(result)))
    grid, block, arguments = (1, 1, 1), (len(result), 1, 1), (c_void_p * 1)(addressof(memory))
    call("cuda", "cuLaunchKernel", kernel, *grid, *block, 0, None, arguments, None)
    call("cuda", "cuMemcpyDtoH_v2", result, memory, c_size_t(sizeof(result)))
    assert list(result) == [index * index for index in range(len(result))]
