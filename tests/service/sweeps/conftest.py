import pytest

from orchestrator.config.settings import load_config
from orchestrator.service.farm import open_farm
from tests.support.interpreter import PYTHON
from tests.support.receiver import receiver  # noqa: F401


@pytest.fixture
def configure(farm, receiver):  # noqa: F811
    """Writes a farm.toml with the sweep `nightly` of the suite `sample`. `more` continues the sweep's table."""

    def write(cron="0 2 * * *", more="", *, urls=None, suites="sample.toml"):
        return farm.write(
            "farm.toml",
            f'[notify]\nurls = {urls or [receiver.url()]}\ndashboard_url = "https://farm.example.com/"\n'
            f'[[sweep]]\nname = "nightly"\ncron = "{cron}"\nsuites = "{suites}"\n'
            f"python = '{PYTHON}'\nenv = \"local\"\nbisect_minutes = 0\n{more}",
        )

    return write


@pytest.fixture
def opened(farm, monkeypatch):
    """Opens the farm in this process, as a server does."""
    monkeypatch.setenv("FARM_HOME", str(farm.home))
    farms = []

    def open_it():
        farms.append(open_farm(load_config(farm.folder / "farm.toml")))
        return farms[-1]

    yield open_it
    for each in farms:
        each.database.close()
