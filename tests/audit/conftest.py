import pytest

from tests.support.nights import Nights


@pytest.fixture
def nights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = Nights(tmp_path)
    yield made
    made.farm.database.close()
