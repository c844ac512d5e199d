"""Removes from a host what attempts that have ended left there."""

from orchestrator.dispatch.attempts import clear_attempt
from orchestrator.dispatch.context import Farm
from orchestrator.store import attempts


def clear_leftovers(farm: Farm, backend: str, host: str) -> None:
    engine = farm.fleet.backend(backend, host)
    # Listed first: an attempt is recorded before it starts, so none that is listed can be missing from the database.
    names = engine.names(farm.attempt_prefix)
    with farm.database.read() as connection:
        orphans = [name for name in names if not attempts.is_open(connection, int(name.rpartition("-")[2]))]
        holders = attempts.ended_lease_holders(connection)
    for name in orphans:
        engine.remove(name)
    for record in holders:
        if (record.backend, record.host) == (backend, host):
            clear_attempt(farm, record)
