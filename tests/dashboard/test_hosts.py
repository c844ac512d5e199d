"""The hosts and the queue, a run that is under way, and a job's workers."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.dispatch.farm import as_owner
from orchestrator.model.environment import Environment, gpu_device
from orchestrator.model.hosts import Gpu, Host, HostRecord, Wait
from orchestrator.model.job import JobSpec, Lock, Status
from orchestrator.model.records import RunKind
from orchestrator.model.suite import Suite
from orchestrator.payload.runner.timeline import Stretch, WorkerRecord
from orchestrator.plan.forecast import UNKNOWN, Running, Waiting, forecast, seconds_left
from orchestrator.plan.load import Hold
from orchestrator.service.views.timeline import MAX_LANES, STRETCHES_A_LANE, timeline_of
from orchestrator.store import attempts, hosts, jobs, runs, shards
from pytest_cuda_farm.journal import as_line
from tests.support.farm import eventually

GPUS = [Gpu(uuid=f"GPU-{number}", name="NVIDIA H100", memory_mib=80_000) for number in range(2)]
HOST = Host(name="big", backend="docker", platform="linux-64", cores=16, gpus=GPUS)


def spec(name="a", gpus=1):
    environment = Environment(name=name, device=gpu_device("NVIDIA H100", gpus))
    return JobSpec(suite=Suite(name="lib"), environment=environment, backend="docker", gpus=gpus)


def on(gpu, job_id, seconds):
    return Running(job_id, ("docker", "big"), Hold((f"GPU-{gpu}",), 8), seconds)


@pytest.mark.parametrize(
    ("running", "waiting", "ends"),
    [
        ([on(0, 1, 10), on(1, 2, 30)], [Waiting(3, spec(), 5), Waiting(4, spec(), 5)], {1: 10, 2: 30, 3: 15, 4: 20}),
        ([on(0, 1, 10), on(1, 1, 30)], [Waiting(2, spec(gpus=2), 5)], {1: 30, 2: 35}),
        ([on(0, 1, UNKNOWN)], [Waiting(2, spec(), 5), Waiting(3, spec(gpus=2), 5)], {1: UNKNOWN, 2: 5, 3: UNKNOWN}),
        ([], [Waiting(1, spec(), 5)] * 3, {1: 10}),
        ([], [Waiting(1, spec(gpus=4), 5)], {1: UNKNOWN}),
    ],
)
def test_the_forecast_plays_the_queue_through(running, waiting, ends):
    assert forecast([HOST], running, waiting) == ends


def test_a_job_far_past_its_usual_time_has_no_end():
    assert [seconds_left(600, spent) for spent in (100, 700, 2000)] == [500, 0, UNKNOWN]


def fill_queue(stocked, owner):
    """As another process would: a job on both GPUs in two attempts, and one that waits for them."""
    with stocked.farm.database.write() as connection:
        hosts.put_host(connection, HostRecord("docker", "big", HOST))
        for status, its_owner in [(Status.COMPLETE, None), (Status.QUEUED, owner)]:
            run = runs.add_run(connection, RunKind.RUN, None, "main", owner=its_owner)
            first, second = (
                jobs.add_job(connection, run, "lib", it.environment, status=status, spec=it) for it in map(spec, "ab")
            )
            for job in (first, second) if its_owner is None else ():
                jobs.update_job(connection, job.id, seconds=600)
        jobs.update_job(connection, first.id, status=Status.RUNNING)
        jobs.set_lock(connection, first.id, Lock(key="k"))
        for gpu in GPUS:
            attempts.add_attempt(connection, first.id, "docker", "big", [gpu.uuid], 8)
        shards.queue_shards(connection, second.id, 1)
        wait = Wait(second.id, False, [gpu.uuid for gpu in GPUS], 1, host="big")
        hosts.join_line(connection, wait, datetime.now(UTC) + timedelta(hours=1))
    return run


def test_the_page_says_what_runs_what_waits_and_when_it_ends(stocked):
    client = stocked.client()
    assert "No host has been seen" in client.get("/hosts").text
    with as_owner(stocked.farm.config.home) as owner:
        run = fill_queue(stocked, owner)
        view = client.get("/api/hosts").json()
        assert [use["holder"]["attempt"] for use in view["hosts"][0]["gpus"]] == [1, 2]
        assert [it["why"] for it in view["queue"]] == ["Needs a GPU on big, with 2 of 2 in use"]
        left = datetime.fromisoformat(view["runs"][0]["ends_at"]) - run.started_at
        assert left.total_seconds() == pytest.approx(600 / 2 + 600, abs=100)
        assert "1 running, 1 waiting, 0 ended" in client.get("/hosts").text

        with stocked.farm.database.write() as connection:
            hosts.put_host(connection, HostRecord("docker", "big", HOST, drained=True))
            jobs.add_job(connection, run, "lib", spec("new").environment, status=Status.QUEUED, spec=spec("new"))
        view = client.get("/api/hosts").json()
        assert {it["why"] for it in view["queue"]} == {"No host in service can take it: big is drained"}
        assert view["runs"][0]["ends_at"] is None
        assert "lib in new has no complete job to go by" in client.get("/hosts").text


def test_a_timeline_is_bounded_and_survives_damage():
    stretches = [Stretch(100 + at, 101 + at, 1, at == 7, f"t{at}", 1) for at in range(200)]
    records = [WorkerRecord(f"gw{number}", 100, stretches) for number in range(MAX_LANES + 3)]
    records.append(WorkerRecord("backwards", 100, [replace(stretches[0], end=-1e300)]))
    events = b"".join(as_line(record.as_dict()) for record in records) + b'{"kind":"worker","name":7}\n'
    timeline = timeline_of([(1, events.replace(b"true", b"1").replace(b"false", b"0"))])
    assert (timeline.seconds, len(timeline.lanes), timeline.left_out) == (200, MAX_LANES, 3)
    lane = timeline.lanes[0]
    assert len(lane.stretches) == STRETCHES_A_LANE
    assert (sum(it.tests for it in lane.stretches), sum(it.failing for it in lane.stretches)) == (200, 1)
    assert timeline_of([(1, json.dumps({"kind": "end"}).encode())]) is None


def test_during_a_run_counts_and_their_links_agree(farm, stocked):
    go = farm.folder / "go"
    tests = f"""
        import os, time
        def test_a(): assert False
        def test_b():
            time.sleep(.05)
            while not os.path.exists({str(go)!r}): time.sleep(.05)
    """
    farm.write_suite(tests)
    stocked.add(
        None,
        dict.fromkeys(["tests/test_sample.py::test_a", "tests/test_sample.py::test_b"], "passed"),
        suite="sample",
        env="local",
    )
    client, process = stocked.client(), farm.spawn("run", *farm.sample_choices)
    try:
        eventually(lambda: client.get("/api/runs").json()["runs"][0]["counts"].get("failed"))
        listed = client.get("/api/tests?run=2&outcome=failing").json()
        assert [test["id"] for test in listed["tests"]] == ["tests/test_sample.py::test_a"]
        for words in ((), ("--outcome", "failing")):
            assert "tests/test_sample.py::test_a" in farm.command("show", *words).stdout
        history = "/history?suite=sample&job=2&id=tests/test_sample.py::test_"
        assert "assert False" in client.get(f"/api{history}a").json()["result"]["traceback"]
        page = client.get(f"{history}b").text
        assert 'aria-label="pending"' in page and 'aria-label="absent"' not in page
        (running,) = (it for host in client.get("/api/hosts").json()["hosts"] for it in host["others"])
        assert running["job"]["id"] == 2 and "1 of 2" in client.get("/hosts").text
    finally:
        go.touch()
        process.communicate(timeout=120)
    job = client.get("/api/jobs/2").json()
    assert "tests/test_sample.py::test_b" in [test["id"] for test in job["slowest"]]
    assert client.get("/api/hosts").json()["runs"] == []
    assert [(lane["worker"], lane["tests"], lane["failing"]) for lane in job["timeline"]["lanes"]] == [("main", 2, 1)]
    assert '<rect class="failing"' in client.get("/jobs/2").text
