"""What the backends of clusters share: their schedulers hand out GPUs, and the farm only names a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from orchestrator.backends.protocol import Attempt
from orchestrator.config.hosts import ClusterGpu, ClusterTable
from orchestrator.model.environment import gpu_device, version_numbers
from orchestrator.model.errors import Unavailable
from orchestrator.model.hosts import LOWEST_CAPABILITY, Gpu
from orchestrator.model.job import JobSpec

Model = TypeVar("Model", bound=ClusterGpu)


@dataclass(frozen=True)
class NodeGpus:
    """What a node, or a group of like ones, tells of its GPUs of one model."""

    count: int
    branch: str | None = None
    compute_capability: str | None = None
    memory_mib: int = 0


def branch_of(driver: str | None) -> str | None:
    return driver and driver.partition(".")[0]


def settled(model: Model, table: ClusterTable, nodes: Sequence[NodeGpus]) -> Model:
    """The model with what its jobs are promised: what farm.toml says, and otherwise what all of its nodes tell.

    Of several driver branches the newest is taken, since one environment on two would have findings that flap.
    """
    driver, capability = model.driver or table.driver, model.compute_capability or table.compute_capability
    declared = model.model_copy(update={"compute_capability": capability})
    branches = [node.branch or "" for node in nodes if fits(node, declared)]
    if not driver and branches and all(branches):
        driver = max(branches, key=int)
    model = declared.model_copy(update={"driver": driver})
    fitting = [node for node in nodes if fits(node, model)]
    if not fitting:
        return model
    # Nodes that are left out may be the only ones with so many GPUs.
    count = min(model.count, max(node.count for node in fitting)) if len(fitting) < len(nodes) else model.count
    memory = model.memory_mib or min(node.memory_mib for node in fitting)
    capability = capability or _common_capability(fitting)
    return model.model_copy(update={"count": count, "memory_mib": memory, "compute_capability": capability})


def fits(node: NodeGpus, model: ClusterGpu, cuda_major: str | None = None) -> bool:
    """A node that tells nothing is taken at farm.toml's word."""
    if node.branch and model.driver and node.branch != branch_of(model.driver):
        return False
    if not (capability := node.compute_capability):
        return True
    is_too_old = version_numbers(capability) < LOWEST_CAPABILITY.get(cuda_major or "", ())
    return model.compute_capability in (None, capability) and not is_too_old


def _common_capability(nodes: Sequence[NodeGpus]) -> str | None:
    """Where they differ, jobs keep off those that are too old. If all are, placement has to hear of it."""
    capabilities = {node.compute_capability or "" for node in nodes}
    if not all(capabilities):
        return None
    highest = max(capabilities, key=version_numbers)
    return highest if len(capabilities) == 1 or version_numbers(highest) < max(LOWEST_CAPABILITY.values()) else None


def gpus_on_offer(models: Sequence[ClusterGpu]) -> tuple[Gpu, ...]:
    told = {"name", "memory_mib", "compute_capability", "exclusive", "driver"}
    return tuple(
        Gpu(uuid=f"{model.name}-{index}", **model.model_dump(include=told))
        for model in models
        for index in range(model.count)
    )


def common_driver(models: Sequence[ClusterGpu]) -> str | None:
    return models[0].driver if len({branch_of(model.driver) for model in models}) == 1 else None


def passable(attempt: Attempt) -> dict[str, str]:
    """The caller's variables, without those that would override the scheduler's choice of GPUs."""
    return {name: value for name, value in attempt.variables.items() if not name.endswith("_VISIBLE_DEVICES")}


def model_for(spec: JobSpec, models: Sequence[Model]) -> Model:
    """The one that the job's device names."""
    for model in models:
        if gpu_device(model.name, spec.gpus) == spec.environment.device:
            return model
    raise Unavailable(f"the cluster no longer offers {spec.environment.device}; start a new run")
