"""One module, so that the two daemons are started and equipped once."""

import contextlib
import errno
import os
import signal
import subprocess

import pytest
from docker.errors import APIError

from orchestrator.ingest.journal import JournalReader
from tests.support.docker_engine import cache_of_all_workers
from tests.support.farm import eventually
from tests.support.hosts import gpus_shared, two_hosts, write_gpu_suite
from tests.support.receiver import receiver as receiver

pytestmark = pytest.mark.hosts

GATED = """
    import os, time, pytest

    def test_first(): pass

    def test_waits():
        while not os.path.exists("/tmp/go"):
            time.sleep(0.05)
"""
FALSE_SKIP = """
    def test_hides():
        pytest.skip("requires compute capability >= 7.0")
"""
SWEEP = """
    [notify]
    urls = ["{url}"]
    [[sweep]]
    name = "nightly"
    cron = "0 2 * * *"
    variant = ["v0", "v1"]
"""


@pytest.fixture(scope="module")
def equipped(tmp_path_factory):
    with two_hosts(gpus_each=1, cache=cache_of_all_workers(tmp_path_factory)) as hosts:
        yield hosts


@pytest.fixture
def hosts(equipped, farm):
    equipped.attach(farm)
    yield equipped
    equipped.mend()
    for daemon in equipped.daemons:
        for container in daemon.containers():
            daemon.api.remove_container(container["Id"], force=True)


@pytest.fixture
def spawn(farm):
    """Starts commands that end with the test."""
    with contextlib.ExitStack() as stack:

        def start(*words):
            process = stack.enter_context(farm.spawn(*words))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def small_disk(farm):
    farm.home.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", farm.home], check=True)
    yield farm.home
    subprocess.run(["umount", "--lazy", farm.home], check=True)


def wait_at_the_gate(farm, process):
    """Until the first test's result has come through the engine."""

    def arrived():
        assert process.poll() is None, process.communicate()
        accounts = (JournalReader(path).finish().account for path in farm.home.glob("work/*/journal.jsonl"))
        return any(result.outcome == "passed" for account in accounts for result in account.results)

    eventually(arrived, 300)


def finish(process, *daemons, expect=0):
    """Opens the gate of each container on these daemons until the command ends."""
    opened = set()

    def has_ended():
        for daemon in daemons:
            for container in set(daemon.running_attempts()) - opened:
                with contextlib.suppress(APIError):
                    daemon.api.exec_start(daemon.api.exec_create(container, ["touch", "/tmp/go"]))
                    opened.add(container)
        return process.poll() is not None

    eventually(has_ended, 300)
    stdout, stderr = process.communicate()
    assert process.returncode == expect and "Traceback" not in stderr, stdout + stderr
    return stderr


def hosts_of_both_attempts(farm, hosts):
    """Checks that the job is accounted for, and that nothing of it is left."""
    job = farm.only_job()
    assert (job["status"], job["counts"], len(job["attempts"])) == ("complete", {"passed": 2}, 2)
    assert job["attempts"][0]["detail"]
    assert not hosts.containers()
    assert not list((farm.home / "work").iterdir())
    return [attempt["host"] for attempt in job["attempts"]]


def listed(farm, *options):
    return {host["name"]: host for host in farm.document("hosts", *options)["hosts"]}


def start_on(host, other, farm, spawn):
    """A job under way on one host, with the other free to take over."""
    write_gpu_suite(farm, GATED)
    farm.command("hosts", "--drain", other.name)
    run = spawn("run")
    wait_at_the_gate(farm, run)
    assert listed(farm, "--undrain", other.name)[host.name]["gpus"][0]["lease"]["suite"] == "sample"
    return run


def test_a_sweep_asks_both_daemons_for_their_gpus_and_notifies(farm, hosts, spawn, receiver):
    hosts.attach(farm, SWEEP.format(url=receiver.url()))
    write_gpu_suite(farm, GATED + FALSE_SKIP, jobs=2)
    sweep = spawn("sweep", "nightly")
    for daemon in hosts.daemons:
        (container,) = eventually(daemon.running_attempts, 300)
        assert daemon.gpus_requested(container) == hosts.gpus[daemon.name]
    table = farm.command("hosts").stdout
    assert all(words in table for words in ("1 x NVIDIA Fake (8192 MiB)", "580.65.06", "GPU-near-0", "GPU-far-0"))

    finish(sweep, *hosts.daemons, expect=1)
    jobs = farm.document("show")["jobs"]
    assert [job["counts"] for job in jobs] == [{"passed": 2, "skipped": 1}] * 2
    (message,) = receiver.messages
    assert "nightly" in message["title"]
    assert "compute capability >= 7.0" in message["message"]
    assert not hosts.containers()


def test_two_farm_processes_never_share_a_gpu(farm, hosts, spawn):
    write_gpu_suite(farm, GATED)
    first = spawn("run", "--host", "near", "--label", "first")
    wait_at_the_gate(farm, first)
    second = spawn("run", "--host", "near", "--label", "second")
    assert any("waiting for a GPU" in line for line in second.stderr)
    assert len(hosts.near.running_attempts()) == 1
    finish(first, hosts.near)
    finish(second, hosts.near)
    jobs = [farm.only_job(label) for label in ("first", "second")]
    assert [job["attempts"][0]["gpus"] for job in jobs] == [["GPU-near-0"]] * 2
    assert not gpus_shared(jobs)


def test_a_killed_orchestrator_takes_its_container_along_and_resumes(farm, hosts, spawn):
    write_gpu_suite(farm, GATED)
    run = spawn("run", "--host", "far")
    wait_at_the_gate(farm, run)
    os.killpg(run.pid, signal.SIGKILL)
    eventually(lambda: not hosts.far.running_attempts())
    assert farm.outcomes() == {"test_first": "passed", "test_waits": "not-run"}
    assert not hosts.containers()
    finish(spawn("resume"), hosts.far)
    assert hosts_of_both_attempts(farm, hosts) == ["far", "far"]


def test_a_killed_container_costs_an_attempt_and_an_orphan_is_removed(farm, hosts, spawn):
    write_gpu_suite(farm, GATED)
    run = spawn("run", "--host", "near")
    wait_at_the_gate(farm, run)
    (container,) = hosts.near.containers()
    hosts.near.api.kill(container["Id"])
    finish(run, hosts.near)
    assert hosts_of_both_attempts(farm, hosts) == ["near", "near"]

    foreign = "farm-0123456789-1"
    for name in (container["Labels"]["cuda-farm.attempt"], foreign):
        hosts.near.api.create_container("toolkit", name=name, labels={"cuda-farm.attempt": name})
    farm.command("hosts")
    assert [left["Names"] for left in hosts.containers()] == [[f"/{foreign}"]]


def test_the_job_of_a_stopped_daemon_moves(farm, hosts, spawn):
    run = start_on(hosts.near, hosts.far, farm, spawn)
    hosts.near.stop()
    eventually(hosts.far.running_attempts, 300)
    near = listed(farm)["near"]
    assert (near["health"], near["gpus"][0]["name"]) == ("down", "NVIDIA Fake")
    hosts.mend()
    finish(run, hosts.far)
    assert not listed(farm)["near"]["gpus"][0]["lease"]
    assert hosts_of_both_attempts(farm, hosts) == ["near", "far"]


def test_the_job_behind_a_cut_link_moves_and_its_gpu_stays_leased_until_the_link_is_back(farm, hosts, spawn):
    run = start_on(hosts.far, hosts.near, farm, spawn)
    hosts.cut_link()
    finish(run, hosts.near)
    eventually(lambda: not hosts.far.running_attempts())
    assert listed(farm)["far"]["gpus"][0]["lease"]["lost"]
    hosts.mend()
    assert not listed(farm)["far"]["gpus"][0]["lease"]
    assert hosts_of_both_attempts(farm, hosts) == ["far", "near"]


def test_a_full_disk_stops_the_run_with_one_line_and_loses_nothing(farm, hosts, small_disk, spawn):
    write_gpu_suite(farm, GATED)
    run = spawn("run", "--host", "near")
    wait_at_the_gate(farm, run)
    run.send_signal(signal.SIGSTOP)
    with pytest.raises(OSError) as refused:
        (small_disk / "ballast").write_bytes(bytes(24 * 2**20))
    assert refused.value.errno == errno.ENOSPC
    run.send_signal(signal.SIGCONT)
    (complaint,) = (line for line in finish(run, expect=3).splitlines() if not line.startswith("sample in"))
    assert f"the disk that holds {small_disk} is full" in complaint
    assert "farm resume 1" in complaint
    assert not hosts.containers()
    assert farm.only_job()["detail"].startswith("The disk was full")

    (small_disk / "ballast").unlink()
    assert farm.outcomes() == {"test_first": "passed", "test_waits": "not-run"}
    finish(spawn("resume"), hosts.near)
    assert hosts_of_both_attempts(farm, hosts) == ["near", "near"]


def test_shards_share_one_image_over_both_daemons_and_a_killed_one_runs_again_alone(farm, hosts, spawn):
    write_gpu_suite(farm, GATED + "\n    def test_waits_too(): test_waits()\n")
    settings = (farm.folder / "farm.toml").read_text()
    farm.write("farm.toml", settings.replace("[build]", "[build]\nshare_images = true"))
    (built,) = farm.document("build", "--host", "near")["builds"]
    hosts.far.api.remove_image(image := f"cuda-farm:{built['lock']}")
    run = spawn("run", "--shards", 2)
    eventually(lambda: run.poll() is not None or all(it.running_attempts() for it in hosts.daemons), 300)
    wait_at_the_gate(farm, run)
    hosts.near.api.kill(*hosts.near.running_attempts())
    finish(run, *hosts.daemons)
    job = farm.only_job()
    assert (job["status"], job["counts"], job["partial"]) == ("complete", {"passed": 3}, False)
    first = {attempt["host"]: attempt["shard"] for attempt in job["attempts"][:2]}
    assert (sorted(first.values()), [it["shard"] for it in job["attempts"][2:]]) == ([1, 2], [first["near"]])
    assert hosts.far.api.inspect_image(image)["Id"] == hosts.near.api.inspect_image(image)["Id"]
    assert not hosts.containers()
