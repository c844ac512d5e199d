"""Removes from a host what attempts that have ended left there, and frees their GPUs."""

import shutil
from contextlib import suppress
from dataclasses import replace

from orchestrator.dispatch.attempts import clear_attempt
from orchestrator.dispatch.context import Farm
from orchestrator.model.errors import FarmError, HostLost
from orchestrator.model.host import Host
from orchestrator.store import attempts, runs


def clear_leftovers(farm: Farm, backend: str, host: str) -> None:
    engine = farm.fleet.backend(backend, host)
    # Listed first: an attempt is recorded before it starts, so none that is listed can be missing from the database.
    names = set(engine.names(farm.attempt_prefix))
    with farm.database.read() as connection:
        names -= {farm.attempt_name(record) for record in attempts.open_attempts(connection)}
        holders = [it for it in attempts.ended_lease_holders(connection) if (it.backend, it.host) == (backend, host)]
    # One that can't be removed, such as a process stuck in the driver, mustn't close the host to other jobs.
    for record in holders:
        with suppress(HostLost):
            clear_attempt(farm, record)
    for name in names - set(map(farm.attempt_name, holders)):
        with suppress(HostLost):
            engine.remove(name)


def clear_unused_folders(farm: Farm, ended_run_id: int) -> None:
    """A kill leaves those of jobs that were ready to start, and that of an attempt that had just been stored."""
    folders = list(farm.config.home.work.glob(f"{farm.attempt_prefix}*"))
    with farm.database.read() as connection:
        in_use = {farm.attempt_name(record) for record in attempts.open_attempts(connection)}
        staging = tuple(farm.staging_prefix(run.id) for run in runs.owned_runs(connection) if run.id != ended_run_id)
    for folder in folders:
        if folder.name not in in_use and not folder.name.startswith(staging):
            shutil.rmtree(folder, ignore_errors=True)


def free_lost_gpus(farm: Farm, host: Host) -> dict[str, str]:
    """Returns the host's GPUs that stay leased to attempts that were given up, and why."""
    own = {gpu.uuid for gpu in host.gpus}
    with farm.database.read() as connection:
        holders = [record for record in attempts.ended_lease_holders(connection) if own.intersection(record.gpus)]
    stuck: dict[str, str] = {}
    for record in holders:
        # An engine with the same GPU is the same engine, though its table may have been renamed.
        renamed = record.backend == host.backend and record.host not in farm.fleet.hosts_of(host.backend)
        try:
            clear_attempt(farm, replace(record, host=host.name) if renamed else record)
        except FarmError as error:
            fix = f"once you know that it is dead, `farm hosts --forget {record.host}` frees the GPU"
            stuck |= dict.fromkeys(record.gpus, f"a lost attempt may still be using its GPU ({error}); {fix}")
    return stuck
