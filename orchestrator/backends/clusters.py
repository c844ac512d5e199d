"""What the backends of clusters share: their schedulers hand out GPUs, and the farm only names a model."""

from collections.abc import Sequence
from typing import TypeVar

from orchestrator.backends.protocol import Attempt
from orchestrator.config.cluster import ClusterGpu
from orchestrator.model.environment import gpu_device
from orchestrator.model.errors import Unavailable
from orchestrator.model.host import Gpu
from orchestrator.model.job import JobSpec

Model = TypeVar("Model", bound=ClusterGpu)


def gpus_on_offer(models: Sequence[ClusterGpu]) -> tuple[Gpu, ...]:
    return tuple(
        Gpu(uuid=f"{model.name}-{index}", name=model.name, memory_mib=model.memory_mib)
        for model in models
        for index in range(model.count)
    )


def passable(attempt: Attempt) -> dict[str, str]:
    """The caller's variables, without those that would override the scheduler's choice of GPUs."""
    return {name: value for name, value in attempt.variables.items() if not name.endswith("_VISIBLE_DEVICES")}


def model_for(spec: JobSpec, models: Sequence[Model]) -> Model:
    """The one that the job's device names."""
    for model in models:
        if gpu_device(model.name, spec.gpus) == spec.environment.device:
            return model
    raise Unavailable(f"the cluster no longer offers {spec.environment.device}; start a new run")
