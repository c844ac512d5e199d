import contextlib
import sqlite3
import threading
import time

import pytest

from orchestrator.dispatch.attempts import polling
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.queue import preparation
from orchestrator.model.activity import Author
from orchestrator.model.errors import Unavailable
from orchestrator.model.records import RunKind
from orchestrator.payload.order import ENTRY, Order
from orchestrator.service.runs.execution import (
    cancel_job,
    detached_runs,
    request_cancel,
    resume_jobs,
    wait_until_ended,
)
from orchestrator.store import attempts, hosts, jobs
from orchestrator.store.database import StoreError
from tests.support.farm import eventually
from tests.support.hosts import gpus_shared
from tests.support.hosts_scripted import ScriptedHost


def line_of(scripted):
    with scripted.open().database.read() as connection:
        return hosts.waiting_line(connection)


def with_history(scripted, host, **seconds):
    """Returns the suites' names."""
    earlier = scripted.run("earlier", *seconds)
    with scripted.open().database.write() as connection:
        for job in earlier:
            jobs.update_job(connection, job["id"], seconds=seconds[job["suite"]])
    host.started, host.prepared = [], []
    return list(seconds)


def delay_preparation(host, suite):
    """Until the event is set."""
    prepare, go = host.prepare, threading.Event()
    host.prepare = lambda spec, *rest: (spec.suite.name != suite or go.wait(120)) and prepare(spec, *rest)
    return go


def folders_of(scripted):
    return list(scripted.open().config.home.work.glob("*"))


def test_an_interactive_run_gets_the_gpu_before_a_sweep_that_waited_longer(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    host.held = {"night1"}
    sweep = scripted.start("sweep", "night1", "night2", kind=RunKind.SWEEP)
    eventually(lambda: host.started and len(line_of(scripted)) == 1)
    interactive = scripted.start("mine", "mine")
    eventually(lambda: len(line_of(scripted)) == 2)
    host.held = set()
    sweep.result(120), interactive.result(120)
    assert host.started == ["night1", "mine", "night2"]
    assert not line_of(scripted)


def test_the_next_job_is_prepared_meanwhile_and_waits_without_writing(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    host.held = {"*"}
    scripted.start("run", "one", "two", "three")
    eventually(lambda: line_of(scripted) and scripted.jobs("run")[0]["counts"])
    assert (host.started, sorted(host.prepared)) == (["one"], ["one", "two"])
    with contextlib.closing(sqlite3.connect(scripted.open().database.path, timeout=60)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        polls = host.polls
        eventually(lambda: host.polls > polls + 20, seconds=15)


def test_an_idle_host_takes_a_job_that_is_ready_on_a_busy_one(scripted):
    busy, idle = scripted.use(ScriptedHost("busy", "H100"), ScriptedHost("idle", "H100"))
    busy.held = idle.held = {"*"}
    scripted.start("run", "one", "two", "three", "four")
    eventually(lambda: len(line_of(scripted)) == 2 and busy.started and idle.started)
    idle.held = set()
    eventually(lambda: len(idle.started) == 3)
    assert len(busy.started) == 1
    assert set(busy.prepared) & set(idle.started)


def test_the_longest_job_starts_first(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    scripted.run("now", *with_history(scripted, host, short=10, long=300, middling=100))
    assert host.started == ["long", "middling", "short"]


def test_a_job_that_is_ready_sooner_takes_a_spare_gpu_but_not_that_of_a_longer_one(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100", "H100"))
    suites = with_history(scripted, host, short=10, long=300, middling=100)
    go, host.held = delay_preparation(host, "long"), {"*"}
    thread = scripted.start("now", *suites)
    eventually(lambda: host.started and sum((it / "order.json").exists() for it in folders_of(scripted)) == 2)
    polls = host.polls
    eventually(lambda: host.polls > polls + 10)
    assert host.started == ["middling"]
    go.set()
    eventually(lambda: len(host.started) == 2)
    host.held = set()
    thread.result(120)
    assert host.started == ["middling", "long", "short"]


def test_a_slow_build_idles_no_gpu_and_then_goes_to_the_front(scripted, monkeypatch):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    suites = with_history(scripted, host, short=10, long=300, middling=100)
    monkeypatch.setattr(preparation, "QUICK_SECONDS", 0.1)
    go, host.held = delay_preparation(host, "long"), {"*"}
    thread = scripted.start("now", *suites)
    eventually(lambda: host.started and line_of(scripted))
    go.set()
    eventually(lambda: len(line_of(scripted)) == 2)
    host.held = set()
    thread.result(120)
    assert host.started == ["middling", "long", "short"]


def test_the_next_job_starts_before_the_last_is_stored_and_a_failure_there_loses_nothing(scripted, monkeypatch):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    host.held, seen = {"*"}, []

    def fail(farm, *_):
        with farm.database.read() as connection:
            seen.append((list(host.started), [record.job_id for record in attempts.lease_holders(connection)]))
        raise StoreError("it broke")

    monkeypatch.setattr(polling, "store_attempt", fail)
    thread = scripted.start("run", "one", "two")
    eventually(lambda: host.started and line_of(scripted))
    host.held = {"two"}
    assert isinstance(thread.exception(120), StoreError)
    one, two = scripted.jobs("run")
    assert seen == [(["one", "two"], [two["id"]])]
    assert (one["status"], one["counts"], two["status"]) == ("complete", {"passed": 2}, "incomplete")
    assert not gpus_shared([one, two])
    assert not host.attempts


def test_a_finished_job_is_stored_though_the_host_is_lost_as_the_next_starts(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    host.held, start = {"*"}, host.start
    scripted.start("run", "one", "two")
    eventually(lambda: host.started and line_of(scripted))
    host.start = lambda attempt: setattr(host, "down", True) or start(attempt)
    host.held = set()
    eventually(lambda: scripted.jobs("run")[0]["status"] == "complete")


def test_a_waiting_jobs_folder_is_laid_out_ahead_and_outlasts_another_runs_end_but_not_its_own(scripted):
    host, _ = scripted.use(ScriptedHost("a", "H100"), ScriptedHost("b", "H100"))
    host.held = {"*"}
    thread = scripted.start("run", "one", "two", host=("a",))
    eventually(lambda: host.started and line_of(scripted))
    scripted.run("other", "three", host=("b",))
    assert [(folder / ENTRY).exists() for folder in folders_of(scripted)] == [True, True]
    scripted.shutting_down.set()
    thread.result(120)
    assert not folders_of(scripted)


def test_a_run_that_is_stopped_while_a_folder_is_laid_out_outlasts_the_copying(scripted, monkeypatch):
    scripted.use(ScriptedHost("a", "H100"))
    lay_out, began, ended = preparation.lay_out, threading.Event(), threading.Event()

    def slowly(folder, lock):
        began.set()
        time.sleep(2)
        lay_out(folder, lock)
        ended.set()

    monkeypatch.setattr(preparation, "lay_out", slowly)
    thread = scripted.start("run", "one")
    assert began.wait(120)
    scripted.shutting_down.set()
    thread.result(120)
    assert ended.is_set() and not folders_of(scripted)


def test_a_build_that_outlasts_its_run_lays_out_no_folder(scripted, monkeypatch):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    go, laid_out, made = delay_preparation(host, "one"), [], []
    monkeypatch.setattr(preparation, "lay_out", lambda folder, _: laid_out.append(folder))
    real = preparation.Preparation
    monkeypatch.setattr(preparation, "Preparation", lambda *given: made.append(real(*given)) or made[-1])
    thread = scripted.start("run", "one")
    eventually(lambda: made)
    scripted.shutting_down.set()
    thread.result(120)
    go.set()
    made[0].lock.result(120)
    assert not laid_out


def test_a_job_goes_to_the_host_that_holds_its_image(scripted):
    cold, warm = scripted.use(ScriptedHost("cold", "H100"), ScriptedHost("warm", "H100"))
    scripted.run("earlier", "one", host=("warm",))
    survey = warm.survey
    warm.survey = lambda: time.sleep(0.2) or survey()
    scripted.run("now", "one")
    assert (cold.prepared, warm.started) == ([], ["one", "one"])


def test_a_host_starts_the_job_whose_image_it_holds_before_a_slightly_longer_one(scripted):
    here, _ = scripted.use(ScriptedHost("here", "H100"), ScriptedHost("there", "H100"))
    (longer,) = scripted.run("first", "longer", host=("there",))
    (held,) = scripted.run("second", "held", host=("here",))
    with scripted.open().database.write() as connection:
        jobs.update_job(connection, longer["id"], seconds=120)
        jobs.update_job(connection, held["id"], seconds=100)
    scripted.run("now", "longer", "held", host=("here",))
    assert here.started[1:] == ["held", "longer"]


def test_a_build_that_fails_in_any_way_costs_only_its_job(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    prepare, errors = host.prepare, {"missing": Unavailable("no such package"), "odd": KeyError("surprise")}

    def failing(spec, lock, say):
        if error := errors.get(spec.suite.name):
            raise error
        return prepare(spec, lock, say)

    host.prepare = failing
    assert [(job["status"], job["detail"]) for job in scripted.run("run", "missing", "odd", "sound")] == [
        ("not-run", "no such package"),
        ("not-run", "Its preparation failed: KeyError('surprise')"),
        ("complete", ""),
    ]


@pytest.mark.long
def test_a_cluster_gets_200_jobs_once_each_across_a_restart(scripted):
    (cluster,) = scripted.use(ScriptedHost("cluster", "H100", cluster=True), poll_seconds=3600)
    suites = [f"suite{number}" for number in range(200)]
    first = scripted.start("burst", *suites)
    eventually(lambda: len(cluster.started) >= 150)
    scripted.shutting_down.set()
    first.result(120)
    assert cluster.polls == 0
    (run,) = detached_runs(scripted.open())
    assert {job["status"] for job in scripted.jobs("burst")} <= {"running", "queued"}

    scripted.use(cluster, poll_seconds=1)
    began = time.monotonic()
    resume_jobs(scripted.open(), run, Watcher())
    assert sorted(cluster.started) == sorted(suites)
    assert cluster.polls <= 1 + time.monotonic() - began
    assert all((job["counts"], len(job["attempts"])) == ({"passed": 2}, 1) for job in scripted.jobs("burst"))
    assert not cluster.attempts


def test_a_detached_run_survives_a_command_that_lacks_its_settings_and_can_be_cancelled(scripted):
    (cluster,) = scripted.use(ScriptedHost("cluster", "H100", cluster=True))
    cluster.held = {"*"}
    thread = scripted.start("run", "one")
    eventually(lambda: cluster.started)
    scripted.shutting_down.set()
    thread.result(120)
    scripted.use()
    assert scripted.jobs("run")[0]["status"] == "running"

    scripted.use(cluster)
    farm, run = scripted.open(), scripted.find("run")
    assert request_cancel(farm, run, Author("ada")) and wait_until_ended(farm, run)
    assert (scripted.jobs("run")[0]["status"], cluster.attempts) == ("cancelled", {})


def test_one_job_is_cancelled_while_it_waits_or_runs_and_the_others_go_on(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    host.held = {"*"}
    thread = scripted.start("run", "one", "two", "three")
    eventually(lambda: host.attempts)
    farm, ids = scripted.open(), {job["suite"]: job["id"] for job in scripted.jobs("run")}
    running = host.started[0]
    waiting, spared = ids.keys() - {running}

    def told(key):
        return {job["suite"]: job[key] for job in scripted.jobs("run")}

    for suite in (waiting, running):
        assert cancel_job(farm, ids[suite], Author("ada"))
        eventually(lambda suite=suite: told("status")[suite] == "cancelled")
    host.held = set()
    thread.result(120)
    assert told("counts") == {running: {"passed": 1, "not-run": 1}, waiting: {}, spared: {"passed": 2}}
    assert (host.started, host.attempts) == ([running, spared], {})
    assert not cancel_job(farm, ids[spared], Author("ada"))
    resume_jobs(farm, scripted.find("run"), Watcher())
    assert set(told("status").values()) == {"complete"}


def test_a_shutdown_stops_jobs_that_would_not_outlive_it(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    host.held = {"*"}
    thread = scripted.start("run", "one", "two")
    eventually(lambda: host.started)
    scripted.shutting_down.set()
    thread.result(120)
    assert [job["status"] for job in scripted.jobs("run")] == ["incomplete", "not-run"]
    assert not host.attempts and not detached_runs(scripted.open())


def test_a_job_gets_a_worker_for_each_of_its_cores(scripted, monkeypatch):
    monkeypatch.setattr("orchestrator.plan.placement.GPU_MIB_PER_WORKER", 1000)
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    host.held = {"*"}
    scripted.start("run", "one")
    (attempt,) = eventually(lambda: host.started and list(host.attempts.values()))
    assert (attempt.cores, Order.read(attempt.folder).workers) == (8, 8)
