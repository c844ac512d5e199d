"""What the farm stores about its hosts, and about the jobs that wait for their GPUs."""

from dataclasses import dataclass
from datetime import datetime

from orchestrator.model.host import Host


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
class Wait:
    """A prepared job's place in the line for one host's GPUs."""

    job_id: int
    sweep: bool
    gpus: list[str]
    """Those that would do."""
    count: int


@dataclass(frozen=True)
class Timing:
    """How long a whole suite took in one attempt."""

    host: str
    cores: int
    seconds: float
