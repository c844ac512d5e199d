"""However a job ends, what finished is kept and no process is left."""

import signal

import psutil
import pytest

from orchestrator.ingest.journal import JournalReader
from tests.support.payload import finish_job, outcomes, run_job, start_job, wait_until

DAEMON = """
import os, subprocess, time
def test_first():
    subprocess.run("sleep 600 & echo $! > daemon", shell=True, start_new_session=True)
"""
WAITS = """
def test_waits():
    with open("pid", "w") as file: file.write(str(os.getpid()))
    os.rename("pid", "worker")
    time.sleep(600)
def test_last(): pass
"""


def is_alive(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("stop", ["lifeline", signal.SIGTERM, signal.SIGINT])
def test_a_stop_keeps_what_finished_and_kills_every_descendant(tmp_path, stop):
    process = start_job(tmp_path, {"test_a.py": DAEMON + WAITS}, workers=int(stop == "lifeline"), flags=["--lifeline"])
    reader = JournalReader(tmp_path / "journal.jsonl")
    wait_until(lambda: reader.advance() or (reader.counts and (tmp_path / "source/worker").exists()))
    assert (reader.collected, reader.counts) == (3, {"passed": 1})
    process.stdin.close() if stop == "lifeline" else process.send_signal(stop)
    journal = finish_job(tmp_path, process)
    assert outcomes(journal) == {"test_first": "passed", "test_waits": "not-run", "test_last": "not-run"}
    assert journal.interrupted
    assert "stopped" in journal.account.problems[0]
    assert not is_alive(tmp_path / "source/daemon")
    assert not is_alive(tmp_path / "source/worker")


def test_no_descendant_outlives_a_normal_end(tmp_path):
    assert outcomes(run_job(tmp_path, {"test_a.py": DAEMON})) == {"test_first": "passed"}
    assert not is_alive(tmp_path / "source/daemon")


def test_pytest_dies_with_a_killed_runner(tmp_path):
    files = {"test_a.py": "import os, time" + WAITS}
    with start_job(tmp_path, files, workers=1, variables={"TMPDIR": str(tmp_path)}) as process:
        wait_until((tmp_path / "source/worker").exists)
        process.kill()
    wait_until(lambda: not is_alive(tmp_path / "source/worker"))
    journal = JournalReader(tmp_path / "journal.jsonl").finish()
    assert journal.interrupted
    assert "ends early" in journal.account.problems[0]


@pytest.mark.parametrize("setup", [[], ["sleep 600"]])
def test_the_jobs_time_limit_covers_set_up_and_collection(tmp_path, setup):
    journal = run_job(tmp_path, {"test_a.py": "import time; time.sleep(600)"}, setup=setup, job_timeout=1.5)
    assert "time limit of 1.5 s" in journal.account.problems[0]
    assert not journal.interrupted
