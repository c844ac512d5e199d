import contextlib

import pytest

from tests.support.hosts_scripted import ScriptedFarm


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    # Of two builds at once, whichever ends first starts first, and these tests are about the order.
    monkeypatch.setattr("orchestrator.dispatch.stage.BUILDS_AT_ONCE", 1)
    with contextlib.closing(ScriptedFarm(tmp_path, monkeypatch)) as farm:
        yield farm
