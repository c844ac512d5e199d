"""Opens the farm for a command or a server."""

from pathlib import Path

from orchestrator.backends.registry import check_settings
from orchestrator.config.folders import Home
from orchestrator.config.settings import Config, load_config
from orchestrator.dispatch.attempts.recovery import recover_abandoned
from orchestrator.dispatch.disk import is_out_of_space, release_reserve
from orchestrator.dispatch.farm import Farm
from orchestrator.dispatch.fleet import Fleet
from orchestrator.store.database import Database, StoreError
from orchestrator.store.runs import owned_runs

__all__ = ["Farm", "open_farm", "read_config", "recover", "reread_config"]


def read_config(path: Path | None = None) -> Config:
    config = load_config(path)
    check_settings(config, str(path or "farm.toml"))
    return config


def reread_config(earlier: Config) -> Config:
    config = earlier.reloaded()
    check_settings(config, str(config.file))
    return config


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
    recover_abandoned(farm)
