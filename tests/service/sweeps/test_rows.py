"""A sweep's rows as a plan, and what is known of a sweep before it fires."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from orchestrator.config.sweeps import Sweep
from orchestrator.dispatch.farm import as_owner
from orchestrator.model.environment import Environment
from orchestrator.model.errors import BadInput
from orchestrator.model.records import RunKind
from orchestrator.service.sweeps.execution import foresee, plan_sweep
from orchestrator.service.sweeps.firings import claim
from orchestrator.service.sweeps.news import announce
from orchestrator.service.sweeps.notifications import undelivered
from orchestrator.service.sweeps.scheduler import scheduler, sweep_states
from orchestrator.store import sweeps
from tests.store.test_drivers import on
from tests.support.farm import eventually
from tests.support.hosts_scripted import ScriptedHost, stand_in
from tests.support.nights import Nights

EXAMPLE = Path(__file__).parents[3] / "examples/farm.toml"


@pytest.fixture
def example(farm, opened, monkeypatch):
    hosts = [
        ScriptedHost("l4-stable", "NVIDIA L4", driver="580.65.06"),
        ScriptedHost("l4-next", "NVIDIA L4", driver="595.45.04"),
        ScriptedHost("hopper", "NVIDIA H100 NVL", "NVIDIA H100 NVL", driver="580.65.06"),
        ScriptedHost("grace", "NVIDIA GH200 480GB", driver="580.65.06", platform="linux-aarch64"),
        ScriptedHost("desk", "NVIDIA GeForce RTX 4090", driver="581.15"),
    ]
    stand_in(monkeypatch, hosts)
    farm.write("farm.toml", EXAMPLE.read_text())
    return opened(), hosts


def test_the_example_runs_on_its_hosts_and_varies_every_axis(example):
    farm, _ = example
    jobs = plan_sweep(farm, farm.config.settings.sweep[0]).jobs
    assert [job.detail for job in jobs if not job.runnable] == []
    assert len(jobs) == 18
    for axis in Environment.model_fields:
        assert len({getattr(job.spec.environment, axis) for job in jobs}) > 1, axis


def test_a_silent_host_is_asked_once_and_its_jobs_are_counted(example, opened):
    farm, hosts = example
    hosts[2].down = True
    (state,) = foresee(farm, sweep_states(farm))
    assert (state.obstacle, state.unrunnable, hosts[2].surveys) == ("", 1, 1)
    for host in hosts:
        host.down = True
    assert "None of its jobs can run" in foresee(opened(), [state])[0].obstacle


def test_a_row_s_variables_and_pins_add_to_the_sweep_s():
    shared = {"variable": {"A": "1", "B": "1"}, "pin": ["a==1", "b==1"]}
    (row,) = Sweep(name="n", cron="@daily", row=[{"variable": "B=2", "pin": "B==2"}], **shared).rows()
    assert (row.variable, row.pin) == ({"A": "1", "B": "2"}, ("a==1", "b==2"))


def test_a_bad_row_is_named(example):
    with pytest.raises(BadInput, match="sweep n, row 2: --host: no host 'nowhere'"):
        plan_sweep(example[0], Sweep(name="n", cron="@daily", suites="toolkit", row=[{}, {"host": "nowhere"}]))


def test_a_sweep_is_previewed_and_its_rows_get_their_variables(farm, configure):
    configure(more='[[sweep.row]]\nvariable = { SIDE = "a" }\n[[sweep.row]]\nvariable = { SIDE = "b" }\n')
    listing = farm.command("sweep", "--list").stdout
    assert "can't run, not scheduled" in listing
    assert "sample.toml" in listing
    farm.write_suite("import os\ndef test_a(): assert os.environ['SIDE'] == 'a'\n")
    names = ["local/SIDE=a", "local/SIDE=b"]
    assert [job["environment"] for job in farm.document("plan", "--sweep", "nightly")["jobs"]] == names
    assert "--sweep takes all" in farm.command("plan", "--sweep", "nightly", "--cu", "12", expect=2).stderr
    run = farm.document("sweep", "nightly", expect=1)
    assert (run["branch"], [job["counts"] for job in run["jobs"]]) == ("main", [{"passed": 1}, {"failed": 1}])


def test_a_sweep_is_scheduled_while_a_server_has_it_or_a_timer_fires_it(configure, opened):
    now = datetime.now(UTC)
    configure(f"{now - timedelta(hours=1):%M %H} * * *")
    farm = opened()
    assert not sweep_states(farm)[0].scheduled
    with scheduler(farm):
        eventually(lambda: sweep_states(farm)[0].scheduled)
    assert not sweep_states(farm)[0].scheduled
    tomorrow = now + timedelta(days=1)
    with as_owner(farm.config.home) as owner, farm.database.write() as connection:
        # Slots count from the first look at the sweep, and the server may have stopped before it took one.
        assert claim(farm, connection, farm.config.settings.sweep[0], owner, now) is None
        claim(farm, connection, farm.config.settings.sweep[0], owner, tomorrow, by_hand=True)
    assert sweep_states(farm, tomorrow)[0].scheduled


def test_what_was_announced_follows_a_change_of_driver(farm, configure, opened):
    configure()
    served, nights = opened(), Nights(farm.folder)
    for driver, outcome in [
        (None, "passed"),
        (None, "failed"),
        ("580", "failed"),
        ("610", "failed"),
        ("610", "passed"),
    ]:
        run = nights.add({"x": outcome}, kind=RunKind.SWEEP, **on(driver))
        with served.database.write() as connection:
            firing = sweeps.add_firing(connection, "nightly", None, run.started_at, "owner")
            firing = sweeps.update_firing(connection, firing.id, run_id=run.id)
        announce(served, served.config.settings.sweep[0], firing)
    nights.farm.database.close()
    assert [it.title for it in undelivered(served)] == ["Sweep nightly: 1 new problem", "Sweep nightly: 1 recovered"]
