"""Makes pathfinder's tests fail when they don't find a library that the environment installs.

Upstream has one switch for each test module. Off, a missing library passes; on, every library that NVIDIA ships must
be there. This plugin sets the switch for each test, by the library that the test is about.
"""

import functools
import os
import re
from importlib import metadata

import pytest

# The toolkit wheel that provides each library, by test. The farm's other modes install the same components.
COMPONENTS = {
    "test_load_nvidia_dynamic_lib": {
        "cudart": "cuda-runtime",
        "nvrtc": "cuda-nvrtc",
        "nvJitLink": "nvjitlink",
        "nvfatbin": "nvfatbin",
        "nvvm": "(nvvm|cuda-nvcc)",
    },
    "test_locate_ctk_headers": {
        "cudart": "cuda-runtime",
        "nvrtc": "cuda-nvrtc",
        "nvfatbin": "nvfatbin",
        "cccl": "cuda-cccl",
        "nvcc": "cuda-nvcc",
        "nvvm": "(nvvm|cuda-nvcc)",
    },
    "test_locate_bitcode_lib": {"device": "(nvvm|cuda-nvcc)"},
    "test_locate_static_lib": {"cudadevrt": "cuda-runtime"},
}
# pathfinder looks for these in a system toolkit only when CUDA_HOME names it.
NEED_CUDA_HOME = ("test_locate_bitcode_lib", "test_locate_static_lib")


@functools.cache
def distributions() -> list[str]:
    return [(found.metadata["Name"] or "").lower().replace("_", "-") for found in metadata.distributions()]


def is_installed(test: str, library: str | None) -> bool:
    component = COMPONENTS.get(test, {}).get(library or "")
    mode = os.environ.get("FARM_MODE")
    if component is None or (mode == "system" and test in NEED_CUDA_HOME):
        return False
    if mode in ("conda", "system", "custom"):
        return True
    return any(re.fullmatch(rf"nvidia-{component}(-cu\d+)?", name) for name in distributions())


@pytest.fixture(autouse=True)
def strict_where_installed(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    case = getattr(request.node, "callspec", None)
    if case and is_installed(request.node.originalname, case.params.get("libname")):
        # Raises if upstream renames its switch, which is better than going lenient unnoticed.
        monkeypatch.setattr(request.module, "STRICTNESS", "all_must_work")
