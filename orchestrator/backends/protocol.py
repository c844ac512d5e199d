"""What the dispatcher asks of an engine. One backend object stands for one host.

Every method raises `HostLost` where the engine doesn't answer, and may be called from several threads.
Attempts are found by name alone, so a new process can poll, stop and remove those of a dead one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from orchestrator.model.host import Host
from orchestrator.model.job import JobSpec
from orchestrator.model.lock import Lock

Say = Callable[[str], None]


@dataclass(frozen=True)
class Attempt:
    name: str
    """`farm-<farm id>-<attempt id>`: unique among farms that share a host, and valid as a DNS label."""
    folder: Path
    """On this machine. It holds the order, the payload and the job's own copy of the source."""
    spec: JobSpec
    lock: Lock
    gpus: tuple[str, ...] = ()
    """UUIDs of the leased GPUs; the job sees no others. Empty on a cluster, which assigns `spec.gpus` itself."""
    cores: int = 1
    variables: dict[str, str] = field(default_factory=dict)
    """The caller's values for the suite's `pass_env`."""
    on_end: Callable[[], None] | None = None
    """For a backend that hears of the payload's end: it calls this from any thread, and is polled at once."""

    @property
    def journal(self) -> Path:
        """The payload's standard output so far. It only grows."""
        return self.folder / "journal.jsonl"


class Phase(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    ENDED = "ended"
    """The payload is dead and the journal is final. Trying again wouldn't help."""
    LOST = "lost"
    """The payload is dead or was never there, through no fault of the job. It may be tried again."""


@dataclass(frozen=True)
class State:
    phase: Phase
    detail: str = ""
    """What only the engine knows: `killed for using too much memory`, `pre-empted`."""


class Backend(Protocol):
    outlives_dispatcher: bool
    """False where the payload is tied to a lifeline and stops when the process that started it dies."""

    def survey(self) -> Host:
        """Look at the host, building nothing."""

    def prepare(self, spec: JobSpec, lock: Lock | None, say: Say) -> Lock:
        """Resolve unless a lock is given, and build what the host lacks. Raises `Unavailable` with the cause."""

    def start(self, attempt: Attempt) -> None:
        """Start the payload and return. A start that fails leaves nothing behind."""

    def poll(self, attempts: Sequence[Attempt]) -> dict[str, State]:
        """The state of each, by name, with its journal brought up to date."""

    def stop(self, attempt: Attempt) -> None:
        """Return once every process of the attempt is dead and its journal is final."""

    def remove(self, name: str) -> None:
        """Delete all that the engine holds of an attempt, running or not. An unknown name is fine."""

    def names(self, prefix: str) -> list[str]:
        """The attempts that the engine holds under this prefix."""
