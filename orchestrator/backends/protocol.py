"""What the dispatcher asks of a backend, and what it answers. One backend object stands for one host.

Every method raises `HostLost` where the engine doesn't answer, and may be called from several threads.
Attempts are found by name alone, so a new process can poll, stop and remove those of a dead one.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from orchestrator.backends.checks import Check
from orchestrator.backends.registry import BACKENDS, IMAGE_BUILDER
from orchestrator.config.settings import Config
from orchestrator.model.errors import BadInput, Diagnosis
from orchestrator.model.hosts import Gpu, Host
from orchestrator.model.job import JobSpec, Lock
from orchestrator.model.records import Pruned

LOCAL_HOST = "local"
CAPABILITIES = ("SYS_NICE", "SYS_PTRACE")
"""The default seccomp profiles allow some calls only with these: the NUMA calls behind pinned memory pools with the
first, and CUDA IPC's pidfd_getfd with the second. The job's user isn't root, and so doesn't get them itself."""

ANY_DRIVER = {"NVIDIA_DISABLE_REQUIRE": "1"}
"""NVIDIA's images refuse to start on a driver older than their own toolkit, which a job may not even use. Placement
has checked the driver against the job's CUDA, and a new toolkit on an older driver is a case worth testing."""
Say = Callable[[str], None]
_FROM_OUTSIDE = {1: "SIGHUP", 2: "SIGINT", 9: "SIGKILL", 15: "SIGTERM"}
_TAIL_BYTES = 4096


def prohibited(gpu: str) -> Diagnosis:
    return Diagnosis.of(f"{gpu} is in prohibited compute mode", "run `nvidia-smi -c DEFAULT` as root, or use --no-gpu")


def no_instances(gpu: str) -> Diagnosis:
    fix = "create one with `nvidia-smi mig -cgi`, or use --no-gpu"
    return Diagnosis.of(f"{gpu} is in MIG mode and shows no instance", fix)


class GpuSurvey(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    no_gpu_reason: str | None = None
    labels: tuple[str, ...] = ()

    def under(self, kernel_release: str) -> "GpuSurvey":
        """WSL has this one label: a driver mode seen from there is Windows's, and not what a job asks for by it."""
        return self._replace(labels=("wsl",)) if re.search("microsoft|wsl", kernel_release, re.IGNORECASE) else self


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
    """Except on a cluster, the payload is tied to a lifeline and stops when the process that started it dies."""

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

    def exec_command(self, attempt: Attempt) -> list[str]:
        """The command that runs the payload again inside a running attempt. For backends with `has_shell`."""
        raise BadInput("this backend has no shell")

    def checks(self) -> list[Check]:
        """What `farm doctor` reports of the host."""
        return []


class ImageHost(Backend, Protocol):
    """A host of the backend that builds images."""

    def push(self, repository: str, spec: JobSpec, say: Say) -> Lock:
        """Build the job's image and push it."""

    def prune(self, in_use: Collection[Lock], before: float, *, dry_run: bool) -> Iterator[Pruned]:
        """Remove the images that were last used before that time, except those of the locks."""

    def prune_package_cache(self, before: float, *, dry_run: bool) -> Iterator[Pruned]:
        """Remove the packages that builds have downloaded."""


def open_hosts(backend: str, config: Config) -> dict[str, Backend]:
    """By name. A backend is imported on use, because an engine's client is slow to import and may be missing."""
    if (extra := BACKENDS[backend].extra) and not find_spec(extra):
        how = f"uv tool install './cuda-farm[{extra}]'"
        raise BadInput(f"the {backend} backend needs its client; install the farm again from its clone: {how}")
    hosts: dict[str, Backend] = import_module(f"orchestrator.backends.{backend}.backend").hosts(config)
    return hosts


def image_hosts(config: Config) -> dict[str, ImageHost]:
    return cast("dict[str, ImageHost]", open_hosts(IMAGE_BUILDER, config))


def state_after(status: int | None, journal: Path) -> State:
    """`status` is None where nobody saw it. A signal is negative for a child, and 128 more for a container."""
    last = _last_event(journal)
    if last.get("kind") == "end":
        return State(Phase.LOST, "it was stopped from outside") if last.get("stopped") else State(Phase.ENDED)
    if status is None:
        return State(Phase.LOST, "its process is gone")
    signal = -status if status < 0 else status - 128
    if signal in _FROM_OUTSIDE:
        return State(Phase.LOST, f"it was killed from outside ({_FROM_OUTSIDE[signal]})")
    return State(Phase.ENDED, f"the payload exited with status {status}" if status else "")


def is_whole(journal: Path) -> bool:
    return _last_event(journal).get("kind") == "end"


def _last_event(journal: Path) -> dict[str, Any]:
    try:
        with journal.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            event = json.loads(file.read().splitlines()[-1])
    except (FileNotFoundError, IndexError, ValueError):
        return {}
    return event if isinstance(event, dict) else {}
