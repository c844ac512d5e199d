"""Whether a host can take a job, and with which of its GPUs and how many workers."""

import re
from collections.abc import Collection, Iterable

from packaging.utils import canonicalize_name

from orchestrator.model.environment import driver_branch, gpu_device, gpu_model, version_numbers
from orchestrator.model.hosts import LOWEST_CAPABILITY, Gpu, Host, Share
from orchestrator.model.job import JobSpec

LOWEST_DRIVER = {"12": 525, "13": 580}
MAX_DEFAULT_WORKERS = 16
"""More gain nothing: each worker collects the suite, and the driver creates CUDA contexts one at a time."""
# A worker holds a CUDA context of about 500 MiB; the rest is room for its tests.
GPU_MIB_PER_WORKER = 2048


def refusal(spec: JobSpec, host: Host) -> str | None:
    """Why the host can never take the job, or None if it can once it is free."""
    environment = spec.environment
    if environment.platform not in (None, host.platform):
        return f"it is {host.platform}, not {environment.platform}"
    if lacking := set(environment.host_labels) - {label.lower() for label in host.labels}:
        return f"it lacks the label {', '.join(sorted(lacking))}"
    if spec.gpus and (reason := _gpu_refusal(spec, host)):
        return reason
    return host.missing_modes.get(environment.mode) if environment.mode else None


def models_offered(hosts: Iterable[Host], count: int, memory_mib: int, model: str | None) -> list[str]:
    """The models of which a host has `count` GPUs, in their own order.

    `model` may leave out a name's spaces. Where it is whole words of some names, L4 doesn't stand for an L40S.
    """
    letters = "-?".join(map(re.escape, gpu_model(model or "").replace("-", "")))
    listed = [[gpu for gpu in host.gpus if re.search(letters, gpu_model(gpu.name), re.I)] for host in hosts]
    whole = [[gpu for gpu in gpus if re.search(rf"\b{letters}\b", gpu_model(gpu.name), re.I)] for gpus in listed]
    models = []
    for gpus in whole if any(whole) else listed:
        names = [gpu.name for gpu in gpus if gpu.memory_mib >= memory_mib]
        models += [gpu_model(name) for name in names if names.count(name) >= count]
    return list(dict.fromkeys(models))


def free_gpus(spec: JobSpec, host: Host, leased: Collection[str]) -> tuple[str, ...] | None:
    """The UUIDs to lease, or None while too few are free."""
    if host.is_cluster:
        return ()
    free = [gpu.uuid for gpu in fitting_gpus(spec, host) if gpu.uuid not in leased]
    return tuple(free[: spec.gpus]) if len(free) >= spec.gpus else None


def worker_count(spec: JobSpec, host: Host) -> int:
    asked, fitting = spec.suite.pytest.workers, fitting_gpus(spec, host)
    # The probe and xdist's controller create no context, so the one that such a GPU allows is the worker's.
    if asked != 0 and any(gpu.exclusive for gpu in fitting):
        return 1
    if asked is not None:
        return asked
    if not fitting:
        return min(host.cores, MAX_DEFAULT_WORKERS)
    # Each GPU gets its share of the cores, so that a host's GPUs can all work at once.
    cores = host.cores if host.is_cluster else host.cores * spec.gpus // len(host.gpus)
    by_memory = fitting[0].memory_mib // GPU_MIB_PER_WORKER or cores
    return max(1, min(cores, by_memory, MAX_DEFAULT_WORKERS))


def cores_needed(spec: JobSpec, host: Host) -> int:
    return max(1, min(worker_count(spec, host), host.cores))


def share_of(spec: JobSpec, host: Host) -> Share | None:
    """None where the job gets its GPUs and cores to itself."""
    suite, fitting = spec.suite, fitting_gpus(spec, host)
    if not (suite.share and host.share) or host.is_cluster or suite.pytest.wrapper:
        return None
    # pytest's arguments overrule the number of workers, by which room is counted.
    if any(word.startswith(("-n", "--numprocesses", "--tx")) for word in (*suite.pytest.args, *spec.pytest_args)):
        return None
    needed_mib = max(max(worker_count(spec, host), 1) * GPU_MIB_PER_WORKER, suite.gpu_memory_mib)
    if any(gpu.exclusive or gpu.memory_mib <= needed_mib for gpu in fitting):
        return None
    names = [suite.name, *([suite.source.package] if suite.source and suite.source.package else [])]
    part = max((needed_mib / gpu.memory_mib for gpu in fitting), default=0.0)
    return Share(tuple(sorted(set(map(canonicalize_name, names)))), cores_needed(spec, host), part)


def fitting_gpus(spec: JobSpec, host: Host) -> list[Gpu]:
    return [gpu for gpu in _gpus_of_device(spec, host) if not _unfitness(spec, gpu)]


def driver_for(spec: JobSpec, host: Host) -> str:
    """Empty where the host doesn't tell."""
    return next((gpu.driver for gpu in fitting_gpus(spec, host) if gpu.driver), host.driver or "")


def _gpus_of_device(spec: JobSpec, host: Host) -> list[Gpu]:
    return [
        gpu
        for gpu in host.gpus
        if gpu_device(gpu.name, spec.gpus) == spec.environment.device and gpu.memory_mib >= spec.suite.gpu_memory_mib
    ]


def _unfitness(spec: JobSpec, gpu: Gpu) -> str | None:
    major = spec.environment.cuda_major
    if major and gpu.compute_capability and version_numbers(gpu.compute_capability) < LOWEST_CAPABILITY[major]:
        lowest, own = "".join(map(str, LOWEST_CAPABILITY[major])), gpu.compute_capability.replace(".", "")
        return f"CUDA {major} can't compile for a GPU below sm_{lowest}, and its {gpu.name} is sm_{own}"
    if spec.gpus > 1 and (gpu.uuid.startswith("MIG-") or re.search(r"\bmig\b|\dg\.\d+gb", gpu.name, re.I)):
        return f"the job needs {spec.gpus} GPUs, and a process can use only one MIG device"
    return None


def _gpu_refusal(spec: JobSpec, host: Host) -> str | None:
    if not host.gpus:
        return host.no_gpu_reason or "it has no GPU"
    if len(fitting_gpus(spec, host)) < spec.gpus:
        if reason := next(filter(None, (_unfitness(spec, gpu) for gpu in _gpus_of_device(spec, host))), None):
            return reason
        memory = f" with {spec.suite.gpu_memory_mib} MiB each" if spec.suite.gpu_memory_mib else ""
        has = ", ".join(f"{gpu.name} ({gpu.memory_mib} MiB)" for gpu in host.gpus)
        return f"the job needs {spec.environment.device}{memory}, and it has {has}"
    driver = driver_for(spec, host)
    major, wanted, own = spec.environment.cuda_major, spec.environment.driver, version_numbers(driver)
    if major and own and own[0] < LOWEST_DRIVER[major]:
        return f"CUDA {major} needs driver {LOWEST_DRIVER[major]} or later, and it has {driver}"
    if wanted and not own:
        return f"the job needs driver {wanted}, and the host doesn't tell which it has"
    if wanted and not _has_driver(driver, wanted):
        return f"the job needs driver {wanted}, and it has {driver}"
    return None


def _has_driver(version: str, wanted: str) -> bool:
    numbers = version_numbers(wanted)
    return driver_branch(version) == wanted or (bool(numbers) and version_numbers(version)[: len(numbers)] == numbers)
