import os
import signal
import socket

import psutil
import pytest

from tests.support.farm import eventually

BLOCKING = """
    import os, pathlib, time
    folder = pathlib.Path({folder!r})

    def test_first():
        with (folder / "first-ran").open("a") as file:
            file.write("x")

    def test_blocks():
        (folder / "pid.new").write_text(str(os.getpid()))
        (folder / "pid.new").rename(folder / "pid")
        while not (folder / "release").exists():
            time.sleep(0.05)

    def test_last(): pass
"""
CUT_SHORT = {"test_first": "passed", "test_blocks": "not-run", "test_last": "not-run"}


@pytest.fixture
def blocked(farm):
    """A `farm run` whose second test is under way, and the process of that test."""
    farm.write_suite(BLOCKING.format(folder=str(farm.folder)))
    run = farm.spawn("run", *farm.sample_choices)
    eventually((farm.folder / "pid").exists)
    yield run, psutil.Process(int((farm.folder / "pid").read_text()))
    run.kill()
    run.communicate()


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "number, status, code",
    [(signal.SIGINT, "cancelled", 3), (signal.SIGTERM, "incomplete", 3), (signal.SIGKILL, "incomplete", -9)],
)
def test_a_stopped_run_keeps_what_finished_and_resumes_the_rest(farm, blocked, number, status, code):
    run, test = blocked
    (name,) = os.listdir(farm.home / "work")
    os.killpg(run.pid, number)
    assert run.wait(120) == code
    eventually(lambda: has_ended(test))
    assert farm.only_job()["status"] == status
    assert farm.outcomes() == CUT_SHORT

    # As a kill leaves it between storing an attempt and deleting its folder.
    (farm.home / "work" / name).mkdir()
    (farm.folder / "release").touch()
    farm.write_suite("def test_edited_since(): assert False")
    (job,) = farm.document("resume")["jobs"]
    assert (job["status"], job["counts"], len(job["attempts"])) == ("complete", {"passed": 3}, 2)
    assert (farm.folder / "first-ran").read_text() == "x"
    assert not list((farm.home / "work").iterdir())


def test_another_process_follows_and_cancels_a_run(farm, blocked):
    run, test = blocked
    eventually(lambda: farm.only_job()["counts"] == {"passed": 1})
    assert "still running" in farm.command("resume", expect=2).stderr
    assert "Cancelled run 1" in farm.command("cancel").stdout
    assert has_ended(test)
    assert run.wait(120) == 3
    assert farm.outcomes() == CUT_SHORT


def test_a_killed_payload_costs_an_attempt_and_no_result(farm, blocked):
    run, test = blocked
    eventually(lambda: farm.only_job()["counts"] == {"passed": 1})
    (payload,) = psutil.Process(run.pid).children()
    payload.kill()
    eventually(lambda: has_ended(test))
    (farm.folder / "release").touch()
    assert run.wait(120) == 0
    job = farm.only_job()
    assert (job["counts"], len(job["attempts"])) == ({"passed": 3}, 2)
    assert (farm.folder / "first-ran").read_text() == "x"


def test_ctrl_c_while_a_host_hangs_in_planning_ends_at_once_and_stores_nothing(farm):
    farm.write_suite("def test_nothing(): pass")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(120)
        farm.write("farm.toml", f'[[host]]\nname = "silent"\nurl = "tcp://127.0.0.1:{silent.getsockname()[1]}"')
        run = farm.spawn("run", "--suite", "sample.toml")
        with silent.accept()[0]:
            run.send_signal(signal.SIGINT)
            assert run.communicate(timeout=120) == ("", "farm: stopped before any job had started\n")
    assert (run.returncode, farm.document("runs")["runs"]) == (3, [])
