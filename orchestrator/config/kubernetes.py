"""The `[kubernetes]` table of farm.toml."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from orchestrator.config.cluster import ClusterGpu, ClusterTable, Line, Repository, shaped
from orchestrator.model.suite import Seconds
from orchestrator.model.value import Value

Quantity = Annotated[str, AfterValidator(shaped(r"\d+(\.\d+)?[MGT]i?", 'a size such as "32Gi"'))]
ObjectName = Annotated[str, AfterValidator(shaped(r"[a-z0-9][a-z0-9.-]*", "a name in lower case, without spaces"))]


class Toleration(Value):
    key: Line | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class KubernetesGpu(ClusterGpu):
    resource: Line = "nvidia.com/gpu"
    node_selector: dict[Line, str] = Field(default_factory=dict)


class KubernetesTable(ClusterTable):
    registry: Repository
    kubeconfig: Path | None = None
    context: Line | None = None
    namespace: ObjectName | None = None
    """Default: that of the context, or of the pod in which the farm runs."""
    pull_secrets: tuple[ObjectName, ...] = ()
    runtime_class: ObjectName | None = None
    node_selector: dict[Line, str] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    gpu: tuple[KubernetesGpu, ...] = Field(default_factory=lambda: (KubernetesGpu(name="gpu"),))
    memory: Quantity | None = None
    user: Annotated[int, Field(ge=1, strict=True)] = 10001
    capabilities: tuple[Literal["SYS_NICE", "SYS_PTRACE"], ...] | None = None
    """For pods with a GPU. Default: both, unless the namespace objects."""
    deadline_seconds: Annotated[int, Field(ge=1, strict=True)] | None = None
    """From a pod's arrival on its node. Default: the suite's `job_timeout`, and time to pull the image."""
    pending_seconds: Seconds = 4 * 3600
    """How long a job may wait for a node."""
