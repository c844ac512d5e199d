"""Which job a host takes next, and whose turn it is on a GPU."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from orchestrator.model.hosts import Host, Wait
from orchestrator.model.job import JobSpec
from orchestrator.plan.placement import cores_needed, free_gpus

BUILD_SECONDS = 30
"""About what a host spends on an image that it lacks."""
FAILURES_BEFORE_SETTING_ASIDE = 3
_MINUTES_ASIDE = (5, 15, 60)


@dataclass(frozen=True)
class Load:
    """What is spoken for on a host."""

    gpus: frozenset[str] = frozenset()
    cores: int = 0

    def with_job(self, spec: JobSpec, host: Host) -> "Load | None":
        """None where the job would have to wait."""
        if host.is_cluster:
            return self
        gpus, cores = free_gpus(spec, host, self.gpus), self.cores + cores_needed(spec, host)
        return None if gpus is None or cores > host.cores else Load(self.gpus.union(gpus), cores)


def urgency(expected_seconds: float, host: str, holders: Collection[str]) -> float:
    """Long jobs first, so that none is left to run alone at the end. `holders` have the job's image."""
    if not holders:
        return expected_seconds
    return expected_seconds + (BUILD_SECONDS if host in holders else -BUILD_SECONDS)


def spoken_for(leased: Collection[str], line: Sequence[Wait], own: Wait) -> set[str]:
    """The GPUs that `own` must leave alone. `line` is oldest first, but sweeps stand behind all others."""
    taken = set(leased)
    for wait in sorted([*line, own], key=lambda wait: wait.sweep):
        if wait == own:
            break
        taken.update([gpu for gpu in wait.gpus if gpu not in taken][: wait.count])
    return taken


def time_aside(failures: int) -> timedelta | None:
    if failures < FAILURES_BEFORE_SETTING_ASIDE:
        return None
    return timedelta(minutes=_MINUTES_ASIDE[min(failures - FAILURES_BEFORE_SETTING_ASIDE, len(_MINUTES_ASIDE) - 1)])
