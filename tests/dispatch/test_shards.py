"""One job over several GPUs or hosts."""

import json
import os
import shutil
import signal
import time

import pytest

from benchmarks.declared import declared_farm
from orchestrator.backends.protocol import Phase, State
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.model.activity import Author
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import Lock
from orchestrator.model.suite import Suite
from orchestrator.payload.order import Order
from orchestrator.service.runs.execution import request_cancel, resume_jobs
from orchestrator.store import shards
from pytest_cuda_farm.journal import JOURNAL_FORMAT
from tests.support.engines import require
from tests.support.farm import Farm, eventually
from tests.support.hosts import gpus_shared
from tests.support.hosts_scripted import FACTS, ScriptedHost, write_events

TESTS = ["a", "b", "c", "d", "e", "f"]


def suite(count):
    return Suite(name="sample", pytest={"shards": count})


class ShardHost(ScriptedHost):
    """A shard's first test passes at once, and the rest unless its number is `held`. Each finds a skipped module."""

    def __init__(self, *given, tests=TESTS, module="skipped", facts=FACTS, **options):
        super().__init__(*given, **options)
        self.tests, self.module, self.facts = tests, module, facts
        self.lose, self.orders, self.left = set(), {}, {}

    def start(self, attempt):
        self._answer()
        order = self.orders[attempt.name] = Order.read(attempt.folder)
        own = [test for test in self.tests[order.shard - 1 :: order.shards] if test not in order.done]
        write_events(
            attempt,
            {"kind": "journal", "format": JOURNAL_FORMAT, "started": time.time()},
            {"kind": "facts", "facts": self.facts},
            {"kind": "result", "id": "module", "outcome": self.module, "collector": True},
            {"kind": "collected", "ids": own, "elsewhere": [test for test in self.tests if test not in own]},
            *({"kind": "result", "id": test, "outcome": "passed", "duration": 1} for test in own[:1]),
        )
        self.attempts[attempt.name], self.left[attempt.name] = attempt, own[1:]
        self.started.append(order.shard)

    def _state(self, attempt):
        shard = self.orders[attempt.name].shard
        if shard in self.lose:
            self.lose.remove(shard)
            return State(Phase.LOST, "it vanished")
        if shard in self.held:
            return State(Phase.RUNNING)
        passes = [{"kind": "result", "id": test, "outcome": "passed"} for test in self.left[attempt.name]]
        write_events(attempt, *passes, {"kind": "end", "stopped": False})
        return State(Phase.ENDED)


def progress(scripted):
    (job,) = scripted.jobs("run")
    return job["status"], job["counts"], job["collected"]


def on_two_hosts(scripted, near, far):
    """Each gets one shard."""
    scripted.use(near, far)
    near.held = far.held = {1, 2}
    run = scripted.start("run", suite(2))
    eventually(lambda: near.started and far.started)
    near.held = far.held = set()
    run.result(120)
    return scripted.jobs("run")[0]


def test_shards_wait_for_gpus_and_a_lost_one_runs_again_alone(scripted):
    (host,) = scripted.use(ShardHost("host", "H100", "H100"))
    host.held = {1, 2}
    run = scripted.start("run", suite(3))
    eventually(lambda: progress(scripted) == ("running", {"passed": 2, "skipped": 1}, 7))
    assert sorted(host.started) == [1, 2]

    host.lose, host.held = {2}, {1}
    eventually(lambda: progress(scripted) == ("running", {"passed": 5, "skipped": 1}, 7))
    host.held = set()
    run.result(120)
    (job,) = scripted.jobs("run")
    assert (*progress(scripted), job["detail"], job["partial"]) == (
        "complete",
        {"passed": 6, "skipped": 1},
        7,
        "",
        False,
    )
    assert sorted(attempt["shard"] for attempt in job["attempts"]) == [1, 2, 2, 3]
    assert [sorted(order.done) for order in host.orders.values() if order.done] == [["b", "module"]]
    assert (gpus_shared([job]), host.attempts) == (set(), {})
    with scripted.open().database.read() as connection:
        assert shards.shards_of(connection, job["id"]) == []


def test_cancel_stops_all_and_a_resume_keeps_the_split_and_the_finished_shard(scripted):
    (host,) = scripted.use(ShardHost("host", "H100"))
    host.held = {2}
    run = scripted.start("run", suite(3))
    eventually(lambda: progress(scripted)[1].get("passed") == 3)
    request_cancel(scripted.open(), scripted.find("run"), Author("ada"))
    run.result(120)
    assert progress(scripted) == ("cancelled", {"passed": 3, "skipped": 1, "not-run": 3}, 7)
    assert scripted.jobs("run")[0]["detail"] == "Shards 2, 3 of 3: Cancelled"

    host.held = set()
    scripted.run("history", suite(1))
    host.orders.clear()
    resume_jobs(scripted.open(), scripted.find("run"), Watcher())
    assert progress(scripted) == ("complete", {"passed": 6, "skipped": 1}, 7)
    assert sorted((order.shard, order.durations) for order in host.orders.values()) == [(2, {}), (3, {})]

    host.orders.clear()
    scripted.run("later", suite(2))
    assert [order.durations.keys() for order in host.orders.values()] == [set(TESTS)] * 2


def test_shards_that_collected_different_tests_are_incomplete_for_good(scripted):
    job = on_two_hosts(scripted, ShardHost("near", "H100"), ShardHost("far", "H100", tests=[*TESTS, "g", "h"]))
    assert job["status"] == "incomplete" and "collected different tests, 2 in all, which left" in job["detail"]
    resume_jobs(scripted.open(), scripted.find("run"), Watcher())
    assert [scripted.jobs("run")[0][key] for key in ("status", "detail")] == ["incomplete", job["detail"]]


def test_a_test_that_no_shard_took_leaves_the_job_incomplete(scripted):
    job = on_two_hosts(scripted, ShardHost("near", "H100"), ShardHost("far", "H100", tests=TESTS[::-1]))
    assert (job["status"], job["counts"]["not-run"]) == ("incomplete", 3) and "No shard ran 3" in job["detail"]


def test_a_module_broken_in_one_shard_is_an_error_and_differing_drivers_are_no_whole_job(scripted):
    near = ShardHost("near", "H100", facts=FACTS | {"driver": "580.1"})
    job = on_two_hosts(scripted, near, ShardHost("far", "H100", module="error", facts=FACTS | {"driver": "580.2"}))
    assert (job["status"], job["counts"]) == ("incomplete", {"passed": 6, "error": 1})
    assert "1x any with driver 580.1 (shard " in job["detail"] and "driver 580.2" in job["detail"]


def test_a_shard_that_saw_no_gpu_gives_the_job_its_facts(scripted):
    job = on_two_hosts(scripted, ShardHost("near", "H100", facts=FACTS | {"gpus": []}), ShardHost("far", "H100"))
    assert (job["status"], job["facts"]["gpus"]) == ("incomplete", []) and " of 2: the job was promised" in job[
        "detail"
    ]


def test_shards_keep_to_one_driver_and_one_lock(scripted):
    hosts = scripted.use(ShardHost("near", "H100", driver="580.1"), ShardHost("far", "H100", driver="580.2"))
    resolved = []
    for host in hosts:
        host.prepare = lambda spec, lock, say: lock or resolved.append(spec) or Lock(key="key")
    (job,) = scripted.run("run", suite(4))
    assert (job["status"], len({attempt["host"] for attempt in job["attempts"]}), len(resolved)) == ("complete", 1, 1)


def test_a_job_that_cant_be_resolved_is_tried_once(scripted):
    (host,) = scripted.use(ShardHost("host", "H100", "H100"))

    def fail(spec, lock, say):
        host.prepared.append(spec)
        raise Unavailable("no such package")

    host.prepare = fail
    (job,) = scripted.run("run", suite(3))
    assert (job["status"], job["detail"], len(host.prepared)) == ("not-run", "no such package", 1)


def test_a_cluster_s_shards_are_adopted_after_a_shutdown(scripted):
    (cluster,) = scripted.use(ShardHost("cluster", "H100", cluster=True))
    cluster.held = {2, 3}
    run = scripted.start("run", suite(3))
    eventually(lambda: len(cluster.started) == 3 and len(cluster.attempts) == 2)
    scripted.shutting_down.set()
    run.result(120)
    cluster.held = set()
    resume_jobs(scripted.open(), scripted.find("run"), Watcher())
    assert (progress(scripted), len(cluster.started)) == (("complete", {"passed": 6, "skipped": 1}, 7), 3)


NOTING = """
    import os, pathlib, time, pytest
    folder = pathlib.Path({folder!r})

    @pytest.mark.parametrize("n", range(4))
    def test_n(n):
        with (folder / "ran").open("a") as file:
            print(n, os.environ["CUDA_VISIBLE_DEVICES"], file=file)
        while n == 3 and not (folder / "release").exists():
            time.sleep(0.05)
        assert n >= 0
"""


@pytest.mark.long
def test_real_shards_on_declared_gpus_outlive_a_killed_farm(farm, tmp_path):
    require(shutil.which("gcc"), "gcc")
    farm.write_suite(NOTING.format(folder=str(farm.folder)), "workers = 0\nshards = 3")
    farm.write("sample.toml", (farm.folder / "sample.toml").read_text().replace("gpus = 0", "gpus = 1"))
    farm.write("sample/tests/test_skipped.py", "import pytest\npytest.skip('no', allow_module_level=True)")
    assert "--shards" in farm.run_sample("--shards", 0, expect=2).stderr
    declared = Farm(farm.folder)
    declared.program = str(declared_farm(tmp_path, gpus=2, cores=2))
    with declared.spawn("run", *farm.sample_choices, "--shards", 2) as run:
        try:
            eventually(lambda: run.poll() is not None or (farm.folder / "ran").exists())
            eventually(lambda: (job := farm.only_job())["counts"].get("passed") == 3 and job["seconds"])
            eventually(lambda: "3 " in (farm.folder / "ran").read_text())
        finally:
            os.killpg(run.pid, signal.SIGKILL)
    job = farm.only_job()
    assert (job["status"], job["counts"]) == ("incomplete", {"passed": 3, "skipped": 1, "not-run": 1})
    assert job["detail"].startswith("Shard 2 of 2: The farm's process was killed")

    farm.write("release", "")
    declared.command("resume", fork=False)
    job = farm.only_job()
    assert (job["status"], job["counts"], job["partial"]) == ("complete", {"passed": 4, "skipped": 1}, False)
    assert sorted(attempt["shard"] for attempt in job["attempts"]) == [1, 2, 2]
    assert [test["work"]["checks"] for test in job["tests"] if test["outcome"] == "passed"] == [1] * 4
    ran = [line.split() for line in (farm.folder / "ran").read_text().splitlines()]
    assert (sorted(n for n, _ in ran), {gpu for _, gpu in ran}) == (list("01233"), {"GPU-0", "GPU-1"})
    assert "attempt 3, shard 2" in farm.command("logs").stdout
    farm.command("export", "-o", "out")
    reports = [json.loads(path.read_text()) for path in (farm.folder / "out").glob("*/*report*")]
    assert sorted(len(report["tests"]) for report in reports) == [1, 2]
