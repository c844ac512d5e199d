"""Opens the farm for a command or a server."""

from orchestrator.config.settings import Config
from orchestrator.dispatch.context import Farm
from orchestrator.dispatch.fleet import Fleet
from orchestrator.store.database import Database
from orchestrator.store.runs import owned_runs

__all__ = ["Farm", "open_farm", "recover"]


def open_farm(config: Config) -> Farm:
    farm = Farm(config, Database(config.home.database), Fleet(config))
    recover(farm)
    return farm


def recover(farm: Farm) -> None:
    """Whoever looks next stores what a killed process had finished, so that no dead run reads as running."""
    with farm.database.read() as connection:
        if not owned_runs(connection):
            return
    # Most commands never get here, and needn't load what runs jobs.
    from orchestrator.dispatch.recovery import recover_abandoned

    recover_abandoned(farm)
