"""What a look at a host's GPUs found."""

from typing import NamedTuple

from orchestrator.model.host import Gpu


class Sighting(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    no_gpu_reason: str | None = None
