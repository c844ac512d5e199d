import contextlib

import pytest

from tests.support.hosts_scripted import ScriptedFarm


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    # However busy this machine is, no preparation counts as a slow build.
    monkeypatch.setattr("orchestrator.dispatch.queue.preparation.QUICK_SECONDS", 600)
    with contextlib.closing(ScriptedFarm(tmp_path, monkeypatch)) as farm:
        yield farm
