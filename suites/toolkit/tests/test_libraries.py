"""Each library loads, and their versions fit together."""

from pathlib import Path

import pytest
from cuda.pathfinder import find_nvidia_header_directory, load_nvidia_dynamic_lib
from cuda_calls import since, version


@pytest.mark.parametrize("name", ["cudart", "nvrtc", "nvJitLink", "nvvm", "nvfatbin"])
def test_library_loads(name):
    if name == "nvfatbin":
        since(12, 4)
    assert Path(load_nvidia_dynamic_lib(name).abs_path).is_file()


def test_runtime_headers_are_found():
    assert Path(find_nvidia_header_directory("cudart"), "cuda_runtime.h").is_file()


def test_linker_is_no_older_than_the_compiler():
    since(12, 3)  # nvJitLink couldn't tell its version before
    compiler, linker = version("nvrtc", "nvrtcVersion"), version("nvJitLink", "nvJitLinkVersion")
    assert linker[0] == compiler[0]
    assert linker >= compiler
