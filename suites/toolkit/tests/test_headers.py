"""Kernels compile with the headers that other suites look for under CUDA_HOME."""

import os
from pathlib import Path

import pytest
from cuda.pathfinder import find_nvidia_header_directory
from cuda_calls import compile_source

USES = {
    "cuda/atomic": "cuda::atomic_ref<int, cuda::thread_scope_device>(*out).fetch_add(1);",
    "cuda/barrier": "__shared__ cuda::barrier<cuda::thread_scope_block> b; init(&b, 32); b.arrive_and_wait();",
    "cuda/std/complex": "*out = cuda::std::norm(cuda::std::complex<float>(*out, 1));",
    "cooperative_groups.h": "*out = cooperative_groups::this_thread_block().thread_rank();",
}


def include_folders():
    """Pathfinder's serve an interpreter that the farm didn't build, which may have no one folder for its toolkit."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("FARM_CUDA_HOME")
    if home and Path(home).is_dir():
        return [Path(home, "include"), Path(home, "include", "cccl")]
    return filter(None, map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc")))


@pytest.mark.parametrize("header", USES)
def test_compiles_with(header):
    source = f'#include <{header}>\nextern "C" __global__ void use(int *out) {{ {USES[header]} }}'
    options = [f"-I{folder}" for folder in include_folders()]
    assert b".entry use" in compile_source(source, "PTX", "-arch=compute_80", "-std=c++17", *options)
