"""The scheduler on a real database: with a clock of the test's choosing, and in threads and processes."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.audit.rules import RULES_VERSION
from orchestrator.dispatch.farm import as_owner
from orchestrator.service.sweeps.firings import claim
from orchestrator.service.sweeps.notifications import undelivered
from orchestrator.service.sweeps.scheduler import scheduler, sweep_states
from orchestrator.store import lineage, sweeps
from tests.support.farm import eventually
from tests.support.nights import Nights

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
SLOT = datetime(2027, 1, 1, 2, tzinfo=UTC)
SERVER = """
import time
from orchestrator.config.settings import load_config
from orchestrator.service.farm import open_farm
from orchestrator.service.sweeps.scheduler import scheduler
with scheduler(open_farm(load_config())):
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    for name in ("TICK_SECONDS", "FIRST_RETRY_SECONDS", "EDITING_SECONDS"):
        monkeypatch.setattr(f"orchestrator.service.sweeps.scheduler.{name}", 0.1)


def tick(farm, now):
    """The slots that a scheduler fires at that time, as if each ended at once."""
    with as_owner(farm.config.home) as owner, farm.database.write() as connection:
        firings = list(filter(None, (claim(farm, connection, one, owner, now) for one in farm.config.settings.sweep)))
        for firing in firings:
            sweeps.update_firing(connection, firing.id, concluded=True, owner=None)
    return [firing.slot for firing in firings]


def an_hour_ago():
    return f"{datetime.now(UTC) - HOUR:%M %H} * * *"


def make_due(farm):
    assert tick(farm, datetime.now(UTC) - 2 * HOUR) == []


def test_each_slot_fires_once_as_the_clock_jumps(configure, opened):
    configure()
    farm = opened()
    assert tick(farm, SLOT - HOUR) == []
    assert tick(farm, SLOT) == [SLOT]
    assert tick(opened(), SLOT + HOUR) == []
    for set_back in (SLOT - HOUR / 2, SLOT, datetime(1970, 1, 1, tzinfo=UTC), SLOT + HOUR):
        assert tick(farm, set_back) == []
    assert undelivered(farm) == []

    assert tick(farm, SLOT + 400 * DAY) == [SLOT + 400 * DAY]
    assert [message.title for message in undelivered(farm)] == ["Sweep nightly: missed 399 slots"]
    assert tick(farm, SLOT + 2 * HOUR) == []
    assert tick(farm, SLOT + DAY) == [SLOT + DAY]


def test_a_changed_schedule_starts_afresh(configure, opened):
    configure()
    tick(opened(), SLOT + HOUR)
    configure("0 4 * * *")
    assert tick(opened(), SLOT + 3 * HOUR) == []
    assert tick(opened(), SLOT + 2 * HOUR + DAY) == [SLOT + 2 * HOUR + DAY]


def test_states_are_true_without_a_scheduler(configure, opened):
    configure()
    farm = opened()

    def standing(now):
        (state,) = sweep_states(farm, now)
        return state.last_slot, state.next_slot, state.missed, state.overdue

    assert standing(SLOT - HOUR) == (None, SLOT, 0, False)
    tick(farm, SLOT - HOUR)
    assert standing(SLOT) == (None, SLOT + DAY, 0, False)
    assert standing(SLOT + HOUR) == (None, SLOT + DAY, 0, True)
    tick(farm, SLOT + HOUR)
    assert standing(SLOT + HOUR) == (SLOT, SLOT + DAY, 0, False)
    late = SLOT + 2 * DAY + 20 * HOUR
    assert standing(late) == (SLOT, SLOT + 3 * DAY, 2, True)
    assert tick(farm, late) == tick(farm, late + HOUR) == []
    assert standing(late) == (SLOT, SLOT + 3 * DAY, 2, True)
    (message,) = undelivered(farm)
    assert "from 2027-01-02 02:00 UTC to 2027-01-03 02:00 UTC" in message.body
    for days, missed in ((3, 2), (4, 0)):
        tick(farm, SLOT + days * DAY)
        assert standing(SLOT + days * DAY + HOUR)[2:] == (missed, False)


def test_two_schedulers_fire_once_and_outlive_a_broken_sweep_and_receiver(farm, configure, opened, receiver):
    cron = an_hour_ago()
    configure(cron, f'[[sweep]]\nname = "broken"\ncron = "{cron}"\nsuites = "gone.toml"\n')
    farm.write_suite("def test_a(): pass")
    receiver.refusing = {"/hook"}
    first, second = opened(), opened()
    make_due(first)
    with scheduler(first), scheduler(second):
        eventually(lambda: receiver.refusals)
        receiver.refusing = set()
        eventually(lambda: (state := sweep_states(first)[0]).last_run and not state.running)
        eventually(lambda: not undelivered(first))
    assert receiver.titles == ["Sweep broken: couldn't start"]
    assert [run["counts"] for run in farm.document("runs")["runs"]] == [{"passed": 1}]


def test_edits_apply_at_once_and_a_broken_file_changes_nothing(farm, configure, opened, receiver):
    configure(an_hour_ago())
    make_due(opened())
    farm.write("farm.toml", "")
    serving = opened()
    with scheduler(serving):
        configure(an_hour_ago())
        eventually(lambda: receiver.titles == ["Sweep nightly: couldn't start"])
        farm.write("farm.toml", "[[sweep]\n")
        eventually(lambda: receiver.titles[1:] == ["The farm's settings can't be read"])


@pytest.mark.parametrize("ending", ["orderly", "killed"])
@pytest.mark.long
def test_an_interrupted_sweep_is_resumed_without_a_false_alarm(farm, configure, opened, receiver, ending):
    configure(an_hour_ago())
    started, go = farm.folder / "started", farm.folder / "go"
    farm.write_suite(f"""
        import pathlib, time
        def test_quick(): pass
        def test_waits():
            pathlib.Path({str(started)!r}).touch()
            while not pathlib.Path({str(go)!r}).exists(): time.sleep(0.05)
    """)
    make_due(opened())
    with ExitStack() as stack:
        if ending == "orderly":
            stack.enter_context(scheduler(opened()))
        else:
            command = [sys.executable, "-c", SERVER]
            server = subprocess.Popen(command, cwd=farm.folder, env=farm.variables, start_new_session=True)
            stack.callback(server.wait)
            stack.callback(os.killpg, server.pid, signal.SIGKILL)
        eventually(started.exists)
    eventually(lambda: farm.only_job()["status"] == "incomplete")
    go.touch()
    restarted = opened()
    with scheduler(restarted):
        eventually(lambda: farm.only_job()["status"] == "complete" and not sweep_states(restarted)[0].running)
    assert farm.only_job()["counts"] == {"passed": 2}
    assert len(farm.document("runs")["runs"]) == 1
    assert undelivered(restarted) == receiver.messages == []


def test_stale_audits_are_renewed_before_anyone_asks(tmp_path):
    nights = Nights(tmp_path)
    nights.add({"x": "passed"})

    def stale():
        with nights.farm.database.read() as connection:
            return lineage.oldest_stale_job(connection, RULES_VERSION)

    assert stale()
    with scheduler(nights.farm):
        eventually(lambda: not stale())
