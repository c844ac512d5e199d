"""The GPUs of this machine that the caller may use, as NVML lists them."""

import os
from collections.abc import Sequence

import pynvml

from orchestrator.backends.sighting import Sighting
from orchestrator.model.host import Gpu


def local_gpus() -> Sighting:
    try:
        pynvml.nvmlInit()
        try:
            driver = pynvml.nvmlSystemGetDriverVersion()
            gpus = [_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError_LibraryNotFound:
        return Sighting(no_gpu_reason="no NVIDIA driver is installed; install one, or use --no-gpu")
    except pynvml.NVMLError as error:
        return Sighting(no_gpu_reason=f"the NVIDIA driver doesn't answer ({error}); check nvidia-smi, or use --no-gpu")
    if not gpus:
        return Sighting((), driver, "the NVIDIA driver sees no GPU; check nvidia-smi, or use --no-gpu")
    visible = visible_gpus(gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
    return Sighting(visible, driver, None if visible else "CUDA_VISIBLE_DEVICES hides every GPU; unset it")


def _gpu(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    except pynvml.NVMLError_NotSupported:
        # An integrated GPU has no memory of its own.
        memory = 0
    return Gpu(uuid=pynvml.nvmlDeviceGetUUID(handle), name=pynvml.nvmlDeviceGetName(handle), memory_mib=memory // 2**20)


def visible_gpus(gpus: Sequence[Gpu], selection: str | None) -> tuple[Gpu, ...]:
    """Reads the selection as CUDA does: indices or the starts of UUIDs, up to the first that names no one GPU."""
    if selection is None:
        return tuple(gpus)
    chosen: list[Gpu] = []
    for word in (word.strip() for word in selection.split(",")):
        named = [
            gpu
            for index, gpu in enumerate(gpus)
            if word == str(index) or (word.startswith("GPU-") and gpu.uuid.startswith(word))
        ]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return tuple(chosen)
