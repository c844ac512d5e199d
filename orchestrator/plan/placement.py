"""Whether a host can take a job, and with which of its GPUs and cores."""

from collections.abc import Collection

from orchestrator.model.environment import gpu_device, gpu_model
from orchestrator.model.host import Gpu, Host
from orchestrator.model.job import JobSpec

LOWEST_DRIVER = {"12": 525, "13": 580}
MAX_DEFAULT_WORKERS = 16
# A worker holds a CUDA context of about 500 MiB; the rest is room for its tests.
GPU_MIB_PER_WORKER = 2048


def refusal(spec: JobSpec, host: Host) -> str | None:
    """Why the host can never take the job, or None if it can once it is free."""
    environment = spec.environment
    if environment.platform not in (None, host.platform):
        return f"it is {host.platform}, not {environment.platform}"
    if spec.gpus and (reason := _gpu_refusal(spec, host)):
        return reason
    return host.missing_modes.get(environment.mode) if environment.mode else None


def devices_offered(host: Host, count: int, memory_mib: int, model: str | None) -> list[str]:
    """The devices of `count` like GPUs that the host has, in its own order."""
    wanted = gpu_model(model or "").lower()
    names = [gpu.name for gpu in host.gpus if gpu.memory_mib >= memory_mib and wanted in gpu_model(gpu.name).lower()]
    return [gpu_device(name, count) for name in dict.fromkeys(names) if names.count(name) >= count]


def free_gpus(spec: JobSpec, host: Host, leased: Collection[str]) -> tuple[str, ...] | None:
    """The UUIDs to lease, or None while too few are free."""
    if host.schedules:
        return ()
    free = [gpu.uuid for gpu in fitting_gpus(spec, host) if gpu.uuid not in leased]
    return tuple(free[: spec.gpus]) if len(free) >= spec.gpus else None


def worker_count(spec: JobSpec, host: Host) -> int:
    if spec.suite.pytest.workers is not None:
        return spec.suite.pytest.workers
    fitting = fitting_gpus(spec, host)
    if not fitting:
        return min(host.cores, MAX_DEFAULT_WORKERS)
    # Each GPU gets its share of the cores, so that a host's GPUs can all work at once.
    cores = host.cores if host.schedules else host.cores * spec.gpus // len(host.gpus)
    by_memory = fitting[0].memory_mib // GPU_MIB_PER_WORKER or cores
    return max(1, min(cores, by_memory, MAX_DEFAULT_WORKERS))


def cores_needed(spec: JobSpec, host: Host) -> int:
    return max(1, min(worker_count(spec, host), host.cores))


def fitting_gpus(spec: JobSpec, host: Host) -> list[Gpu]:
    return [
        gpu
        for gpu in host.gpus
        if gpu_device(gpu.name, spec.gpus) == spec.environment.device and gpu.memory_mib >= spec.suite.gpu_memory_mib
    ]


def _gpu_refusal(spec: JobSpec, host: Host) -> str | None:
    if not host.gpus:
        return host.no_gpu_reason or "it has no GPU"
    if len(fitting_gpus(spec, host)) < spec.gpus:
        memory = f" with {spec.suite.gpu_memory_mib} MiB each" if spec.suite.gpu_memory_mib else ""
        has = ", ".join(f"{gpu.name} ({gpu.memory_mib} MiB)" for gpu in host.gpus)
        return f"the job needs {spec.environment.device}{memory}, and it has {has}"
    major = spec.environment.cuda_major
    if major and host.driver and int(host.driver.partition(".")[0]) < LOWEST_DRIVER[major]:
        return f"CUDA {major} needs driver {LOWEST_DRIVER[major]} or later, and it has {host.driver}"
    return None
