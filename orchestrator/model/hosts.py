"""What a host offers, what the farm remembers of it, and the jobs that wait for its GPUs."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from orchestrator.model.environment import Mode
from orchestrator.model.value import Value

LOWEST_CAPABILITY = {"12": (5, 0), "13": (7, 5)}
"""Of the GPUs that a CUDA major compiles for."""
SEATS = 2
"""How many jobs that share may hold one GPU, or count on one core."""


class Gpu(Value):
    uuid: str
    name: str
    memory_mib: int
    compute_capability: str | None = None
    """`9.0`, or None where the host doesn't tell."""
    exclusive: bool = False
    """In exclusive-process mode: one process at a time may hold a context."""
    driver: str | None = None
    """On a cluster, where each model may have its own. Elsewhere it is the host's."""


class Host(Value):
    name: str
    backend: str
    platform: str
    cores: int
    memory_mib: int | None = None
    share: bool = True
    """Whether farm.toml lets jobs share here."""
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    labels: tuple[str, ...] = ()
    """What a job can ask of a host beyond its hardware, such as `wsl`."""
    no_gpu_reason: str | None = None
    """Why jobs get no GPU here, with the fix."""
    missing_modes: dict[Mode, str] = Field(default_factory=dict)
    """Modes that it can't provide, each with the reason and the fix."""
    is_cluster: bool = Field(default=False, validation_alias="schedules")
    """Its backend's trait; older surveys call it `schedules`. A cluster's `gpus` are what one job may ask for."""


@dataclass(frozen=True)
class HostRecord:
    backend: str
    name: str
    survey: Host | None = None
    """The last that showed GPUs, if any did."""
    drained: bool = False
    failures: int = 0
    """Since it last saw an attempt through."""
    last_failure: str = ""
    aside_until: datetime | None = None

    def is_set_aside(self, now: datetime) -> bool:
        return self.aside_until is not None and now < self.aside_until


@dataclass(frozen=True)
class Share:
    """The terms on which a job shares a host."""

    names: tuple[str, ...]
    """Of its suite, and of the package that it tests, which gives away a copy of the suite under another name."""
    cores: int
    gpu_part: float
    """How much of a GPU's memory it needs, from 0 to 1."""

    def is_kin_of(self, other: "Share") -> bool:
        return not set(self.names).isdisjoint(other.names)


@dataclass(frozen=True)
class Wait:
    """A prepared job's place in the line for one host's GPUs and cores."""

    job_id: int
    sweep: bool
    gpus: list[str]
    """Those that would do."""
    count: int
    shard: int = 1
    host: str = ""
    share: Share | None = None
