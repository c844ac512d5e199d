"""Two jobs on one GPU."""

import contextlib
import shutil
import sqlite3
import sys

import pytest
from fastapi.testclient import TestClient

from benchmarks.declared import declared_farm
from dashboard.access import Access, Site
from dashboard.app import create_app
from orchestrator.config.hosts import HostTable
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.fleet import in_background
from orchestrator.model.errors import HostLost
from orchestrator.model.suite import Suite
from orchestrator.service.admin.hosts import report_hosts
from orchestrator.service.investigations.scratch import run_scratch_plan
from orchestrator.service.remote.launcher import Launcher
from orchestrator.service.views.documents.admin import hosts_document
from orchestrator.service.views.hosts import hosts_view
from orchestrator.store import attempts, hosts
from tests.support.engines import require
from tests.support.farm import Farm, eventually
from tests.support.hosts_scripted import ScriptedHost


def suites(*names):
    return [Suite(name=name, share=True) for name in names]


def big_hosts(scripted, *names):
    made = scripted.use(*(ScriptedHost(name, "H100") for name in names))
    for host in made:
        host.gpu_mib, host.held = 80_000, {"*"}
    return made


def read(scripted, query):
    with scripted.open().database.read() as connection:
        return query(connection)


def settle(scripted, host, waiting):
    """Returns what runs, once so many are in the line and the host has had turns in which to start them."""
    eventually(lambda: host.attempts and len(read(scripted, hosts.waiting_line)) == waiting)
    polls = host.polls
    eventually(lambda: host.polls > polls + 5)
    return sorted(attempt.spec.suite.name for attempt in list(host.attempts.values()))


def test_pairs_keep_going_and_a_job_ends_only_its_own_lease(scripted):
    (host,) = big_hosts(scripted, "a")
    thread = scripted.start("night", *suites("long", "mid", "short"), mode=("wheel",), python_version=("3.12", "3.13"))
    eventually(lambda: len(host.started) == 2)
    host.held = {"long"}
    eventually(lambda: len(host.started) == 5 and len(host.attempts) == 1)
    assert settle(scripted, host, 1) == ["long"]
    assert len(read(scripted, attempts.lease_holders)) == 1
    host.held = set()
    thread.result(120)
    assert host.workers == [8] * 6
    met = [[it["suite"] for it in job["attempts"][0]["shared_with"]] for job in scripted.jobs("night")]
    assert sorted(map(sorted, met)) == [[], *[["long"]] * 4, ["mid", "mid", "short", "short"]]


def test_a_first_run_pairs_the_built_in_suites_longest_first(scripted):
    (host,) = big_hosts(scripted, "a")
    scripted.start(
        "first", Suite(name="pathfinder", gpus=0, share=True), *suites("cuda_bindings", "cuda_core", "numba_cuda")
    )
    assert settle(scripted, host, 2) == ["cuda_core", "numba_cuda"]
    host.held = {"numba_cuda", "cuda_bindings", "pathfinder"}
    eventually(lambda: len(host.started) == 3)
    assert settle(scripted, host, 1) == ["cuda_bindings", "numba_cuda"]


def test_other_runs_join_by_suite_and_not_past_a_job_that_shares_nothing(scripted):
    (host,) = big_hosts(scripted, "a")
    threads = [scripted.start("first", *suites("one"))]
    eventually(lambda: host.started)
    threads.append(scripted.start("same", *suites("one")))
    assert settle(scripted, host, 1) == ["one"]
    threads.append(scripted.start("other", *suites("two")))
    eventually(lambda: len(host.started) == 2)
    (gpu,) = hosts_document(report_hosts(scripted.open()))["hosts"][0]["gpus"]
    assert (gpu["lease"]["suite"], gpu["shared_with"]["suite"]) == ("one", "two")
    (use,) = hosts_view(scripted.open()).hosts[0].gpus
    assert (use.holder.job.suite, use.partner.job.suite) == ("one", "two")
    threads.append(scripted.start("alone", "alone"))
    settle(scripted, host, 2)
    threads.append(scripted.start("late", *suites("three")))
    host.held = {"one"}
    eventually(lambda: len(host.attempts) == 1)
    assert settle(scripted, host, 3) == ["one"]
    host.held = set()
    for thread in threads:
        thread.result(120)
    assert host.started == ["one", "two", "one", "alone", "three"]


def test_a_new_failure_names_the_partner_and_sharing_keeps_the_history(scripted):
    (host,) = big_hosts(scripted, "a")
    host.held = set()
    scripted.run("before", "one")
    host.held, host.outcome = {"*"}, "failed"
    thread = scripted.start("now", *suites("one", "two"))
    eventually(lambda: len(host.attempts) == 2)
    host.held = set()
    thread.result(120)
    _, two = scripted.jobs("now")
    farm = scripted.open()
    with TestClient(create_app(Site(farm, Access(None), Launcher(farm))), base_url="http://127.0.0.1") as client:
        findings = client.get("/api/runs/now/findings").json()["findings"]
        (finding,) = (it for it in findings if it["rule"] == "new-failure")
        assert finding["evidence"]["shared_gpu_with"] == [f"two in {two['environment']}"]
        assert "was shared with two in" in client.get(f"/findings/{finding['key']}").text
        assert "shared with one in" in client.get(f"/jobs/{two['id']}").text


def test_an_idle_host_gets_the_job_that_could_share_on_a_busy_one(scripted):
    busy, idle = big_hosts(scripted, "busy", "idle")
    scripted.start("first", *suites("one"), host=("busy",))
    eventually(lambda: busy.started)
    idle.names = lambda prefix: settle(scripted, busy, 1) and []
    scripted.start("second", *suites("two"))
    eventually(lambda: idle.started or len(busy.started) > 1)
    assert (busy.started, idle.started) == (["one"], ["two"])


@pytest.mark.parametrize("why", ["farm.toml", "lost", "scratch"])
def test_a_gpu_is_not_shared(scripted, why):
    (host,) = big_hosts(scripted, "a")
    if why == "farm.toml":
        scripted.configure(host=(HostTable(name="a", share=False),))
    if why == "scratch":
        scripted.threads.append(in_background(lambda: scratch(scripted)))
    else:
        scripted.start("first", *suites("one"))
    (holder,) = eventually(lambda: host.started and read(scripted, attempts.lease_holders))
    if why == "lost":
        host.remove = lambda name: refuse()
        with scripted.open().database.write() as connection:
            attempts.end_attempt(connection, holder.id, "lost", holder.started_at)
    scripted.start("second", *suites("two"))
    assert settle(scripted, host, 1) == ["one"]


def scratch(scripted):
    watcher = Watcher(detach=scripted.shutting_down.is_set)
    run_scratch_plan(scripted.open(), scripted.plan(*suites("one")), watcher)


def refuse():
    raise HostLost("it is stuck")


MEETING = """
import os, pathlib, time
folder = pathlib.Path({folder!r})

def test_meeting():
    suite = os.environ["SUITE"]
    (folder / f"in-{{suite}}").mkdir()
    if suite == "one":
        while not (folder / "seen").exists():
            time.sleep(0.05)
    else:
        while not (folder / "in-one").exists():
            time.sleep(0.05)
        (folder / "seen").touch()
    (folder / f"in-{{suite}}").rmdir()
"""


def waiting(farm):
    with contextlib.closing(sqlite3.connect(farm.home / "farm.db", timeout=60)) as connection:
        return connection.execute("SELECT * FROM waits").fetchall()


@pytest.mark.long
def test_real_jobs_of_two_processes_meet_on_a_declared_gpu_but_never_their_own_suite(farm, tmp_path):
    require(shutil.which("gcc"), "gcc")
    farm.write("tests/test_meeting.py", MEETING.format(folder=str(farm.folder)))
    for name in ("one", "two"):
        table = f'source.path = "tests"\npytest.workers = 0\npytest.timeout = 120\nenv.SUITE = "{name}"'
        farm.write(f"{name}.toml", f'name = "{name}"\nshare = true\n{table}')
    declared = Farm(farm.folder)
    declared.program = str(declared_farm(tmp_path, gpus=1, cores=1))

    def run(suite, label):
        return declared.spawn(
            "run", "--suite", f"{suite}.toml", "--python", sys.executable, "--env", label, "--label", label
        )

    with run("one", "a") as first:
        try:
            eventually(lambda: (farm.folder / "in-one").exists())
            with run("one", "b") as same:
                eventually(lambda: waiting(farm))
                with run("two", "c") as other:
                    assert [it.wait(120) for it in (other, first, same)] == [0, 0, 0]
        finally:
            (farm.folder / "seen").touch()
    (attempt,) = farm.document("show", "a")["jobs"][0]["attempts"]
    assert [(it["suite"], it["environment"]) for it in attempt["shared_with"]] == [("two", "c")]
