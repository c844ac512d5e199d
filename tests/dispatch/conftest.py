import contextlib

import pytest

from tests.support.hosts_scripted import ScriptedFarm


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    with contextlib.closing(ScriptedFarm(tmp_path, monkeypatch)) as farm:
        yield farm
