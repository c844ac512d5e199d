"""One suite in one environment: all that is needed to run it, now or after a restart."""

from enum import StrEnum
from pathlib import Path

from pydantic import Field, JsonValue

from orchestrator.model.environment import Environment
from orchestrator.model.lock import Source
from orchestrator.model.suite import Suite
from orchestrator.model.value import Value


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"
    NOT_RUN = "not-run"
    CANCELLED = "cancelled"


ACTIVE = frozenset({Status.QUEUED, Status.RUNNING})


class JobSpec(Value):
    suite: Suite
    """With the overlays for this CUDA major, device and variant applied."""
    environment: Environment
    backend: str
    hosts: tuple[str, ...] = ()
    """The hosts that may take it; empty for any."""
    gpus: int = 0
    driver: str | None = None
    """As asked for, such as `latest`. The environment has the one that placement chose."""
    interpreter: Path | None = None
    """`--python`: used as it is."""
    source: Source | None = None
    """A local folder as it was when the run began. None where tests come from git or ship in a package."""
    with_packages: tuple[str, ...] = ()
    without_packages: tuple[str, ...] = ()
    pytest_args: tuple[str, ...] = ()
    refresh: bool = False
    """Resolve packages afresh."""
    only: tuple[str, ...] | None = None
    """Test ids to which a scratch job is confined."""
    instruments: dict[str, JsonValue] = Field(default_factory=dict)
    """Payload modules that a scratch job loads into pytest, with their settings."""
