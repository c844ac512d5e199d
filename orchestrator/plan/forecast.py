"""When running and waiting jobs should end, if each takes as long as it did last time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.model.hosts import Host
from orchestrator.model.job import JobSpec
from orchestrator.plan.placement import refusal
from orchestrator.plan.scheduling import Load

UNKNOWN = math.inf
"""A job of unknown length never makes room, so what waits for it is unknown too."""
_OVERRUN, _OVERRUN_SECONDS = 0.5, 60


@dataclass(frozen=True)
class Running:
    job_id: int
    place: tuple[str, str]
    """A backend and a host."""
    load: Load
    seconds: float
    """From now to its end."""


@dataclass(frozen=True)
class Waiting:
    job_id: int
    spec: JobSpec
    seconds: float


def seconds_left(usual: float, spent: float) -> float:
    """Far past its usual time, that no longer tells anything."""
    return UNKNOWN if spent > usual * (1 + _OVERRUN) + _OVERRUN_SECONDS else max(usual - spent, 0)


def can_take(host: Host, spec: JobSpec) -> bool:
    return host.backend == spec.backend and host.name in (spec.hosts or [host.name]) and not refusal(spec, host)


def forecast(hosts: Sequence[Host], running: Sequence[Running], waiting: Sequence[Waiting]) -> dict[int, float]:
    """Seconds from now, by job. A job may have several parts, and `waiting` is in the order of their turns."""
    # When a cluster starts a job is up to its own scheduler.
    takers = [[host for host in hosts if not host.is_cluster and can_take(host, it.spec)] for it in waiting]
    started, left, now = list(running), dict(enumerate(waiting)), 0.0
    while left and now < UNKNOWN:
        loads: dict[tuple[str, str], Load] = {}
        for it in started:
            if it.seconds > now:
                load = loads.get(it.place, Load())
                loads[it.place] = Load(load.gpus | it.load.gpus, load.cores + it.load.cores)
        for index, part in list(left.items()):
            if placed := _place(part, takers[index], loads, now):
                started.append(placed)
                del left[index]
        now = min((it.seconds for it in started if it.seconds > now), default=UNKNOWN)
    ends = dict.fromkeys((part.job_id for part in left.values()), UNKNOWN)
    for it in started:
        ends[it.job_id] = max(ends.get(it.job_id, 0), it.seconds)
    return ends


def _place(part: Waiting, hosts: Sequence[Host], loads: dict[tuple[str, str], Load], now: float) -> Running | None:
    for host in hosts:
        place = host.backend, host.name
        before = loads.get(place, Load())
        if after := before.with_job(part.spec, host):
            loads[place] = after
            own = Load(after.gpus - before.gpus, after.cores - before.cores)
            return Running(part.job_id, place, own, now + max(part.seconds, 1))
    return None
