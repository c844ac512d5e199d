"""When running and waiting jobs should end, if each takes as long as it did last time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.model.hosts import Host
from orchestrator.model.job import JobSpec
from orchestrator.plan.load import Hold, Load, wait_of
from orchestrator.plan.placement import refusal

UNKNOWN = math.inf
"""A job of unknown length never makes room, so what waits for it is unknown too."""
_OVERRUN, _OVERRUN_SECONDS = 0.5, 60


@dataclass(frozen=True)
class Running:
    job_id: int
    place: tuple[str, str]
    """A backend and a host."""
    hold: Hold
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
                loads[it.place] = loads.get(it.place, Load()).with_hold(it.hold)
        for index, part in list(left.items()):
            if placed := _place(part, takers[index], loads, now):
                started.append(placed)
                loads[placed.place] = loads[placed.place].with_hold(placed.hold)
                del left[index]
            else:
                _pass(part, takers[index], loads)
        now = min((it.seconds for it in started if it.seconds > now), default=UNKNOWN)
    ends = dict.fromkeys((part.job_id for part in left.values()), UNKNOWN)
    for it in started:
        ends[it.job_id] = max(ends.get(it.job_id, 0), it.seconds)
    return ends


def _place(part: Waiting, hosts: Sequence[Host], loads: dict[tuple[str, str], Load], now: float) -> Running | None:
    shared = None
    for host in hosts:
        place = host.backend, host.name
        load = loads.setdefault(place, Load())
        if hold := load.place(part.spec, host):
            running = Running(part.job_id, place, hold, now + max(part.seconds, 1))
            if not load.joins(hold):
                return running
            shared = shared or running
    return shared


def _pass(part: Waiting, hosts: Sequence[Host], loads: dict[tuple[str, str], Load]) -> None:
    """Later jobs mustn't hold it up by sharing. Jobs that need the same are noted once."""
    for host in hosts:
        load, wait = loads[host.backend, host.name], wait_of(0, part.spec, host)
        if wait not in load.passed:
            loads[host.backend, host.name] = replace(load, passed=(*load.passed, wait))
