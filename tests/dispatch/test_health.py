from dataclasses import replace
from datetime import UTC, datetime

import pytest

from orchestrator.dispatch import dispatcher, health, host_loop
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.model.errors import HostLost, Unavailable
from orchestrator.service.admin.hosts import forget_host, report_hosts, set_drained
from orchestrator.service.runs.execution import resume_jobs
from orchestrator.service.views.documents.admin import hosts_document
from tests.support.farm import eventually
from tests.support.hosts_scripted import ScriptedHost


@pytest.fixture(autouse=True)
def hasty(monkeypatch):
    monkeypatch.setattr(host_loop, "SECONDS_BEFORE_RECONNECTING", (0.05,))
    monkeypatch.setattr(host_loop, "LOST_GPU_SECONDS", 0.05)


def listed(scripted):
    return {host["name"]: host for host in hosts_document(report_hosts(scripted.open()))["hosts"]}


def resume(scripted, label):
    resume_jobs(scripted.open(), scripted.find(label), Watcher())
    return scripted.jobs(label)


def test_a_lost_hosts_job_moves_and_its_live_counts_go_on(scripted):
    hosts = scripted.use(ScriptedHost("a", "H100"), ScriptedHost("b", "H100"))
    for host in hosts:
        host.held = {"*"}
    thread = scripted.start("run", "one")
    lost = eventually(lambda: next((host for host in hosts if host.started), None))
    (other,) = set(hosts) - {lost}
    lost.down = True
    eventually(lambda: other.started and scripted.jobs("run")[0]["collected"])
    (job,) = scripted.jobs("run")
    assert (job["counts"], job["collected"]) == ({"passed": 1}, 2)
    assert listed(scripted)[lost.name]["gpus"][0]["lease"]["lost"]

    lost.down, other.held = False, set()
    thread.result(120)
    (job,) = scripted.jobs("run")
    assert [attempt["host"] for attempt in job["attempts"]] == [lost.name, other.name]
    assert (job["status"], job["counts"], lost.attempts) == ("complete", {"passed": 2}, {})


def test_a_host_that_keeps_failing_is_set_aside_and_tried_again_later(scripted):
    bad, good = scripted.use(ScriptedHost("bad", "H100"), ScriptedHost("good", "H100"))
    bad.loses_attempts, good.held = True, {"*"}
    thread = scripted.start("run", *"abcdefgh")
    eventually(lambda: listed(scripted)["bad"]["health"] == "set-aside")
    good.held = set()
    thread.result(120)
    assert {job["status"] for job in scripted.jobs("run")} == {"complete"}
    assert len(bad.started) == 3

    bad.loses_attempts, good.held = False, {"*"}
    health.update_host(scripted.open(), "docker", "bad", lambda it: replace(it, aside_until=datetime.now(UTC)))
    scripted.start("later", "x", "y")
    eventually(lambda: listed(scripted)["bad"]["failures"] == 0)


def test_the_only_host_is_used_though_set_aside_and_attempts_are_bounded(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    host.loses_attempts = True
    (job,) = scripted.run("run", "one")
    assert (job["status"], len(job["attempts"]), listed(scripted)["a"]["health"]) == ("incomplete", 3, "set-aside")
    host.loses_attempts = False
    assert resume(scripted, "run")[0]["status"] == "complete"


def test_a_refused_start_spares_the_hosts_other_jobs(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100", "H100"))
    start, host.held = host.start, {"*"}

    def refuse_the_second(attempt):
        if host.started:
            raise HostLost("the hook failed")
        start(attempt)

    host.start = refuse_the_second
    thread = scripted.start("run", "one", "two")
    eventually(lambda: "incomplete" in (job["status"] for job in scripted.jobs("run")))
    host.held = set()
    thread.result(120)
    spared, refused = sorted(scripted.jobs("run"), key=lambda job: job["status"])
    assert (spared["status"], len(spared["attempts"])) == ("complete", 1)
    assert refused["detail"].startswith("It couldn't start on a: the hook failed")


def test_one_mishap_counts_once(scripted):
    (host,) = scripted.use(ScriptedHost("a", *["H100"] * 4))
    host.held = {"*"}
    scripted.start("run", *"abcd")
    eventually(lambda: len(host.started) == 4)
    host.attempts = {}
    eventually(lambda: len(host.started) == 8)
    assert listed(scripted)["a"]["failures"] == 1


def test_a_host_with_a_full_disk_leaves_the_job_to_another(scripted):
    full, roomy = scripted.use(ScriptedHost("full", "H100"), ScriptedHost("roomy", "H100"))

    def no_room(*_):
        raise Unavailable("can't build the base layer: write /x: no space left on device")

    full.prepare, roomy.held = no_room, {"*"}
    thread = scripted.start("run", "one", "two", "three")
    eventually(lambda: "no space left" in listed(scripted)["full"]["last_failure"])
    roomy.held = set()
    thread.result(120)
    assert sorted(roomy.started) == ["one", "three", "two"]


def test_a_drained_host_finishes_its_job_and_takes_no_more(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    host.held = {"*"}
    thread = scripted.start("run", "one", "two")
    eventually(lambda: host.started)
    set_drained(scripted.open(), "a", drained=True)
    eventually(lambda: scripted.jobs("run")[1]["status"] == "not-run")
    host.held = set()
    thread.result(120)
    first, second = scripted.jobs("run")
    assert first["status"] == "complete"
    assert "farm hosts --undrain a" in second["detail"]
    assert not scripted.plan("one").jobs[0].runnable

    set_drained(scripted.open(), "a", drained=False)
    assert resume(scripted, "run")[1]["status"] == "complete"


@pytest.mark.parametrize("fault", [{"down": True}, {"models": ()}])
def test_a_job_keeps_its_device_while_its_host_is_out_of_order(scripted, fault):
    large, _ = scripted.use(ScriptedHost("large", "H100"), ScriptedHost("small", "L4"))
    assert scripted.plan("one").jobs[0].spec.environment.device == "1xH100"
    vars(large).update(fault)
    (job,) = scripted.plan("one").jobs
    assert (job.spec.environment.device, job.runnable) == ("1xH100", False)
    forget_host(scripted.open(), "large")
    assert scripted.plan("one").jobs[0].spec.environment.device == "1xL4"


def test_a_job_whose_gpu_was_unknown_gets_one_when_resumed(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    host.down = True
    (job,) = scripted.run("run", "one")
    assert (job["status"], job["device"]) == ("not-run", "1xgpu")
    host.down = False
    (job,) = resume(scripted, "run")
    assert (job["status"], job["environment"]) == ("complete", "wheel/cu13/linux-64/py3.12/1xH100")


def test_a_resume_keeps_to_no_gpu(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"))
    scripted.run("run", "one", no_gpu=True)
    assert (resume(scripted, "run")[0]["status"], host.started) == ("not-run", [])


def test_a_gpu_that_a_lost_attempt_may_hold_is_neither_reused_nor_waited_for_without_end(scripted):
    (host,) = scripted.use(ScriptedHost("a", "H100"), patience_seconds=0.3)
    host.held = {"*"}
    thread = scripted.start("lost", "one")
    eventually(lambda: host.started)
    host.down = True
    thread.result(120)
    assert "no route to host" in scripted.jobs("lost")[0]["detail"]

    other_way = ScriptedHost("a", "H100")
    other_way.remove = host.remove
    scripted.use(other_way, patience_seconds=0.3)
    (job,) = scripted.run("blocked", "two")
    assert (job["status"], other_way.started) == ("not-run", [])
    assert "farm hosts --forget a" in job["detail"]

    host.down = False
    scripted.use(other_way)
    assert resume(scripted, "blocked")[0]["status"] == "complete"


def test_a_cluster_that_is_silent_for_a_while_keeps_its_jobs(scripted):
    (cluster,) = scripted.use(ScriptedHost("cluster", "H100", cluster=True))
    cluster.held = {"*"}
    thread = scripted.start("run", "one")
    eventually(lambda: cluster.started)
    cluster.down = True
    eventually(lambda: listed(scripted)["cluster"]["failures"])
    cluster.down, cluster.held = False, set()
    thread.result(120)
    assert (scripted.jobs("run")[0]["status"], cluster.started) == ("complete", ["one"])


def test_a_host_that_hangs_holds_up_neither_the_jobs_nor_the_end(scripted, monkeypatch):
    monkeypatch.setattr(dispatcher, "SHUTDOWN_SECONDS", 0.1)
    hung, sound = scripted.use(ScriptedHost("hung", "H100"), ScriptedHost("sound", "H100"))
    hung.names = lambda prefix: scripted.shutting_down.wait() and []
    assert [job["status"] for job in scripted.run("run", "one", "two")] == ["complete"] * 2
    assert len(sound.started) == 2
