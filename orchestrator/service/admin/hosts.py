"""Looks at the farm's hosts, and takes them out of service and back."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum

from orchestrator.backends.registry import clusters
from orchestrator.config.choices import AUTO
from orchestrator.config.files import suggest
from orchestrator.dispatch.attempts.records import clear_leftovers
from orchestrator.dispatch.health import cleared, drained_reason, remembered_pool, update_host
from orchestrator.model.errors import BadInput, HostLost
from orchestrator.model.hosts import Host, HostRecord
from orchestrator.model.records import AttemptRecord, Job
from orchestrator.service.farm import Farm
from orchestrator.service.runs.planning import backends_for
from orchestrator.store import attempts, hosts, jobs


class Health(StrEnum):
    READY = "ready"
    DOWN = "down"
    DRAINED = "drained"
    SET_ASIDE = "set-aside"


@dataclass(frozen=True)
class Lease:
    attempt: AttemptRecord
    job: Job

    @property
    def is_lost(self) -> bool:
        """Its attempt was given up, and the host hasn't yet confirmed that it is dead."""
        return self.attempt.ended_at is not None


@dataclass(frozen=True)
class HostReport:
    record: HostRecord
    survey: Host | None
    """The last one, where the host is down."""
    health: Health
    detail: str
    leases: dict[str, list[Lease]]
    """By GPU, the older first where two share one."""


def report_hosts(farm: Farm) -> list[HostReport]:
    """Also removes what lost attempts left on the hosts that answer."""
    return [report for backend in _backends(farm) for report in _reports(farm, backend)]


def set_drained(farm: Farm, name: str, *, drained: bool) -> None:
    """Undraining also ends a host's time aside."""
    _change(farm, name, lambda record: replace(record if drained else cleared(record), drained=drained))


def forget_host(farm: Farm, name: str) -> None:
    """Drops its survey, its failures and the leases of its lost attempts."""
    with farm.database.write() as connection:
        lost = [record for record in attempts.ended_lease_holders(connection) if record.host == name]
        for record in lost:
            attempts.release_gpus(connection, record.id)
    # A host that has left farm.toml may still hold leases.
    if not lost or name in _places(farm):
        _change(farm, name, lambda record: replace(cleared(record), survey=None))


def _backends(farm: Farm) -> list[str]:
    """Those that a run would use by default, and the clusters that farm.toml has a table for."""
    settings = farm.config.settings
    tables = [name for name in clusters() if getattr(settings, name, None)]
    return list(dict.fromkeys([*backends_for(farm, AUTO), *backends_for(farm, settings.defaults.backend), *tables]))


def _places(farm: Farm) -> dict[str, list[str]]:
    """The backends under each host name: this machine is `local` both to Docker and natively."""
    places: dict[str, list[str]] = {}
    for backend in _backends(farm):
        for name in farm.fleet.hosts_of(backend):
            places.setdefault(name, []).append(backend)
    return places


def _change(farm: Farm, name: str, change: Callable[[HostRecord], HostRecord]) -> None:
    places = _places(farm)
    if name not in places:
        raise BadInput(f"no host {name!r}; {suggest(name, places)}")
    for backend in places[name]:
        update_host(farm, backend, name, change)


def _reports(farm: Farm, backend: str) -> Iterator[HostReport]:
    pool = remembered_pool(farm, backend)
    answering = {host.name: host for host in pool.hosts}
    for name in farm.fleet.hosts_of(backend):
        if name in answering:
            with suppress(HostLost):
                clear_leftovers(farm, backend, name)
        with farm.database.read() as connection:
            record = hosts.get_host(connection, backend, name)
            holders = [Lease(it, jobs.get_job(connection, it.job_id)) for it in attempts.lease_holders(connection)]
        leased = {gpu for lease in holders for gpu in lease.attempt.gpus}
        leases = {gpu: [lease for lease in holders if gpu in lease.attempt.gpus] for gpu in leased}
        yield HostReport(record, answering.get(name) or record.survey, *_health(record, pool.down.get(name)), leases)


def recorded_health(record: HostRecord) -> tuple[Health, str]:
    """Without asking the host."""
    return _health(record, drained_reason(record))


def _health(record: HostRecord, why_down: str | None) -> tuple[Health, str]:
    if why_down:
        return Health.DRAINED if record.drained else Health.DOWN, why_down
    if record.is_set_aside(datetime.now(UTC)):
        until = f"{record.aside_until:%H:%M} UTC"
        return Health.SET_ASIDE, f"until {until}, after {record.failures} failures in a row: {record.last_failure}"
    return Health.READY, ""
