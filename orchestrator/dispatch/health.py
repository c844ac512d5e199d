"""Remembers across runs and processes what each host offers and how it has been doing."""

from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from orchestrator.dispatch.farm import Farm
from orchestrator.model.hosts import Host, HostRecord
from orchestrator.plan.matrix import Pool
from orchestrator.plan.scheduling import time_aside
from orchestrator.store import hosts


def remembered_pool(farm: Farm, backend: str, only: Collection[str] = ()) -> Pool:
    """The hosts as they are now, with their draining and with what they usually offer."""
    pool = farm.fleet.pool(backend, only)
    surveys = {host.name: host for host in pool.hosts}
    names = [name for name in farm.fleet.hosts_of(backend) if name in surveys or name in pool.down]
    records = [update_host(farm, backend, name, partial(_with_survey, surveys.get(name))) for name in names]
    drained = {record.name: reason for record in records if (reason := drained_reason(record))}
    return replace(pool, down={**pool.down, **drained}, usual=[record.survey for record in records if record.survey])


def drained_reason(record: HostRecord) -> str | None:
    return f"it is drained; `farm hosts --undrain {record.name}` brings it back" if record.drained else None


def note_failure(farm: Farm, backend: str, name: str, why: str) -> None:
    def failed(record: HostRecord) -> HostRecord:
        aside = time_aside(record.failures + 1)
        until = datetime.now(UTC) + aside if aside else None
        return replace(record, failures=record.failures + 1, last_failure=why, aside_until=until)

    update_host(farm, backend, name, failed)


def note_success(farm: Farm, backend: str, name: str) -> None:
    update_host(farm, backend, name, cleared)


def cleared(record: HostRecord) -> HostRecord:
    return replace(record, failures=0, last_failure="", aside_until=None)


def update_host(farm: Farm, backend: str, name: str, change: Callable[[HostRecord], HostRecord]) -> HostRecord:
    """Takes the write lock only where something changes."""
    with farm.database.read() as connection:
        record = hosts.get_host(connection, backend, name)
    if change(record) != record:
        with farm.database.write() as connection:
            record = change(hosts.get_host(connection, backend, name))
            hosts.put_host(connection, record)
    return record


def _with_survey(survey: Host | None, record: HostRecord) -> HostRecord:
    """A driver that is broken for a night doesn't erase the host's GPUs."""
    had_gpus = record.survey and record.survey.gpus
    return replace(record, survey=survey) if survey and (survey.gpus or not had_gpus) else record
