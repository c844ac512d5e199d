"""What a host offers, as its backend found it."""

from pydantic import Field

from orchestrator.model.environment import Mode
from orchestrator.model.value import Value


class Gpu(Value):
    uuid: str
    name: str
    memory_mib: int


class Host(Value):
    name: str
    backend: str
    platform: str
    cores: int
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    no_gpu_reason: str | None = None
    """Why jobs get no GPU here, with the fix."""
    missing_modes: dict[Mode, str] = Field(default_factory=dict)
    """Modes that it can't provide, each with the reason and the fix."""
    schedules: bool = False
    """A cluster: its own scheduler places jobs, and `gpus` lists what one job may ask for."""
