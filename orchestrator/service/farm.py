"""Opens the farm for a command or a server."""

from orchestrator.config.folders import Home
from orchestrator.config.settings import Config
from orchestrator.dispatch.disk import is_out_of_space, release_reserve
from orchestrator.dispatch.farm import Farm
from orchestrator.dispatch.fleet import Fleet
from orchestrator.store.database import Database, StoreError
from orchestrator.store.runs import owned_runs

__all__ = ["Farm", "open_farm", "recover"]


def open_farm(config: Config) -> Farm:
    farm = Farm(config, _database(config.home), Fleet(config))
    recover(farm)
    return farm


def _database(home: Home) -> Database:
    try:
        return Database(home.database)
    except StoreError as error:
        if not is_out_of_space(error):
            raise
    # Even reading needs some room, and so does `farm gc`.
    release_reserve(home)
    return Database(home.database)


def recover(farm: Farm) -> None:
    """Stores what a killed process had finished, so that its run no longer shows as running."""
    with farm.database.read() as connection:
        if not owned_runs(connection):
            return
    # Most commands never get here, and needn't load what runs jobs.
    from orchestrator.dispatch.attempts.recovery import recover_abandoned

    recover_abandoned(farm)
