"""The GPUs of this machine that the caller may use, as NVML lists them."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pynvml

from orchestrator.backends.protocol import GpuSurvey, no_instances, prohibited
from orchestrator.model.errors import Diagnosis
from orchestrator.model.hosts import Gpu

_DRIVER_MODES = {pynvml.NVML_DRIVER_WDDM: "wddm", pynvml.NVML_DRIVER_WDM: "tcc", pynvml.NVML_DRIVER_MCDM: "mcdm"}
_CHECK_DRIVER = "check nvidia-smi, or use --no-gpu"
_ASK_CUDA = (
    "import orchestrator; from pytest_cuda_farm.probe.gpus import gpu_facts;"
    "print(*(it['uuid'] for it in gpu_facts()['gpus']))"
)
_CUDA_SECONDS = 60


@dataclass(frozen=True)
class Board:
    """A physical GPU. One that no job can use still has its index."""

    uuid: str = ""
    name: str = ""
    gpus: tuple[Gpu, ...] = ()
    """Itself, or in MIG mode its instances."""
    is_split: bool = False
    driver_mode: str | None = None
    unusable: str | None = None
    """Why it offers nothing, with the fix."""


def local_gpus() -> GpuSurvey:
    try:
        pynvml.nvmlInit()
        try:
            driver = pynvml.nvmlSystemGetDriverVersion()
            boards = [_board(index) for index in range(pynvml.nvmlDeviceGetCount())]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError_LibraryNotFound:
        return GpuSurvey(no_gpu_reason=Diagnosis.of("no NVIDIA driver is installed", "install one, or use --no-gpu"))
    except pynvml.NVMLError as error:
        return GpuSurvey(no_gpu_reason=_no_answer(error))
    if not boards:
        return GpuSurvey((), driver, Diagnosis.of("the NVIDIA driver sees no GPU", _CHECK_DRIVER))
    visible = visible_boards(boards, os.environ)
    if not (gpus := tuple(gpu for board in visible for gpu in board.gpus)):
        hidden = Diagnosis.of("CUDA_VISIBLE_DEVICES hides every GPU", "unset it, or give it UUIDs from `nvidia-smi -L`")
        return GpuSurvey((), driver, visible[0].unusable if visible else hidden)
    # A job may lease any of them, so a label has to hold for all.
    mode, *others = {board.driver_mode for board in visible if board.gpus}
    return GpuSurvey(gpus, driver, labels=(mode,) if mode and not others else ())


def visible_boards(boards: Sequence[Board], variables: Mapping[str, str]) -> list[Board]:
    """Reads the selection as CUDA does: indices or the starts of UUIDs, up to the first that names no one device."""
    if (selection := variables.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(boards)
    words = [word.strip() for word in selection.split(",")]
    if _only_cuda_knows(words, boards, variables.get("CUDA_DEVICE_ORDER")):
        words = _ask_cuda(variables)
    instances = [Board(gpu.uuid, gpu.name, (gpu,)) for board in boards if board.is_split for gpu in board.gpus]
    chosen: list[Board] = []
    for word in words:
        named = [board for index, board in enumerate(boards) if word == str(index)]
        named += [it for it in (*boards, *instances) if word.startswith(("GPU-", "MIG-")) and it.uuid.startswith(word)]
        if len(named) != 1 or any(named[0] is it or set(named[0].gpus) & set(it.gpus) for it in chosen):
            break
        chosen += named
    return chosen


def _only_cuda_knows(words: Sequence[str], boards: Sequence[Board], order: str | None) -> bool:
    """NVML counts by bus. CUDA by default puts first what it takes for fastest, and has its own rules for MIG."""
    if any(word.startswith("MIG-GPU-") for word in words):
        return True
    is_by_bus = order == "PCI_BUS_ID" or len({board.name for board in boards}) == 1
    is_plain = all(board.uuid and not board.is_split for board in boards)
    return any(word.isdecimal() for word in words) and not (is_by_bus and is_plain)


def _ask_cuda(variables: Mapping[str, str]) -> list[str]:
    """In a process of its own: the driver reads the variables once, and can't be unloaded."""
    try:
        command = [sys.executable, "-Pc", _ASK_CUDA]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=_CUDA_SECONDS)
    except subprocess.TimeoutExpired:
        return []
    return done.stdout.split()


def _board(index: int) -> Board:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
        compute_mode = _if_told(pynvml.nvmlDeviceGetComputeMode, handle)
        if compute_mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
            return Board(uuid, name, unusable=prohibited(name))
        current_and_pending = _if_told(pynvml.nvmlDeviceGetMigMode, handle)
        is_split = bool(current_and_pending and current_and_pending[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
        capability = _if_told(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
        gpus = tuple(
            Gpu(
                uuid=pynvml.nvmlDeviceGetUUID(device),
                name=pynvml.nvmlDeviceGetName(device),
                memory_mib=_memory_mib(device),
                compute_capability=capability and "{}.{}".format(*capability),
                exclusive=compute_mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
            )
            for device in (_instances(handle) if is_split else [handle])
        )
        return Board(uuid, name, gpus, is_split, _driver_mode(handle), None if gpus else no_instances(name))
    except pynvml.NVMLError as error:
        # A GPU that has fallen off the bus mustn't cost the machine its others.
        return Board(unusable=_no_answer(error))


def _instances(handle: object) -> list[object]:
    places = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle))
    found = (_if_told(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, place) for place in places)
    return [instance for instance in found if instance is not None]


def _memory_mib(device: object) -> int:
    """An integrated GPU has no memory of its own."""
    memory = _if_told(pynvml.nvmlDeviceGetMemoryInfo, device)
    return int(memory.total // 2**20) if memory else 0


def _driver_mode(handle: object) -> str | None:
    """Only Windows has one. The second version of the call knows MCDM, and older drivers lack it."""
    modes = _if_told(pynvml.nvmlDeviceGetDriverModel_v2, handle) or _if_told(pynvml.nvmlDeviceGetDriverModel_v1, handle)
    return _DRIVER_MODES.get(modes[0]) if modes else None


def _if_told(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except (
        pynvml.NVMLError_NotSupported,
        pynvml.NVMLError_FunctionNotFound,
        pynvml.NVMLError_NotFound,
        pynvml.NVMLError_NoPermission,
    ):
        return None


def _no_answer(error: Exception) -> Diagnosis:
    return Diagnosis.of(f"the NVIDIA driver doesn't answer ({error})", _CHECK_DRIVER)
