"""What the dispatcher relies on, asked of every engine."""

import pickle
import subprocess
import sys
import threading

import pytest

from orchestrator.backends.protocol import Phase, State
from orchestrator.backends.registry import BACKENDS
from tests.support.farm import eventually

DISPATCHER = """
import pickle, select, sys
connect, attempt = pickle.load(sys.stdin.buffer)
backend = connect()
backend.start(attempt)
while not select.select([sys.stdin], [], [], 0.2)[0]:
    backend.poll([attempt])
"""


def test_survey_describes_the_host(rig):
    host = rig.backend.survey()
    assert host.platform == rig.spec.environment.platform
    assert host.cores >= 1
    assert bool(host.gpus) != bool(host.no_gpu_reason)


def test_a_job_runs_with_listed_variables_only_and_leaves_nothing(rig, monkeypatch):
    monkeypatch.setenv("UNLISTED", "secret")
    tests = """
        import os, pathlib

        def test_variables():
            assert os.environ["GIVEN"] == "a b; $c"
            assert "UNLISTED" not in os.environ

        def test_home(): (pathlib.Path.home() / "file").write_text("x")
        def test_source(): pathlib.Path("file").write_text("x")
        def test_no_gpu(): assert {"-1", "void"} & {os.getenv(f"{it}_VISIBLE_DEVICES") for it in ("CUDA", "NVIDIA")}
        def test_much_output(): assert False, "é" * 100_000
    """
    attempt, state = rig.run(tests, variables={"GIVEN": "a b; $c"})
    assert state == State(Phase.ENDED)
    found = rig.outcomes(attempt)
    assert found.pop("test_much_output") == "failed"
    assert found == dict.fromkeys(["test_variables", "test_home", "test_source", "test_no_gpu"], "passed")
    assert rig.backend.names(rig.prefix) == [attempt.name]
    assert rig.backend.names(f"{rig.prefix}other") == []
    rig.backend.remove(attempt.name)
    assert rig.backend.names(rig.prefix) == []


@pytest.mark.parametrize(
    "rig", ["native", pytest.param("local_docker", marks=[pytest.mark.docker, pytest.mark.indexes])], indirect=True
)
def test_a_host_says_when_an_attempt_ends_and_one_poll_confirms_it(rig):
    ended = threading.Event()
    attempt = rig.stage("def test_quick(): pass", on_end=ended.set)
    rig.backend.start(attempt)
    assert ended.wait(120)
    assert rig.state(attempt) == State(Phase.ENDED)
    assert rig.outcomes(attempt) == {"test_quick": "passed"}


def test_stop_ends_every_process_and_completes_the_journal(rig):
    attempt = rig.start_endless()
    assert rig.is_alive(attempt)
    rig.backend.stop(attempt)
    assert not rig.is_alive(attempt)
    assert rig.last_line(attempt)["kind"] == "end"
    assert rig.outcomes(attempt)["test_quick"] == "passed"


def test_an_attempt_killed_from_outside_is_lost_and_dead(rig):
    attempt = rig.start_endless()
    rig.kill(attempt)
    assert rig.wait(attempt).phase is Phase.LOST
    assert not rig.is_alive(attempt)


def test_a_new_process_takes_over_from_a_killed_one(rig):
    attempt = rig.stage(rig.ENDLESS)
    with subprocess.Popen([sys.executable, "-c", DISPATCHER], stdin=subprocess.PIPE) as dispatcher:
        dispatcher.stdin.write(pickle.dumps((rig.connect, attempt)))
        dispatcher.stdin.flush()
        eventually(lambda: attempt.journal.exists() and "passed" in attempt.journal.read_text())
        dispatcher.kill()
    assert rig.backend.names(rig.prefix) == [attempt.name]
    if BACKENDS[rig.backend.survey().backend].is_cluster:
        assert rig.state(attempt).phase is Phase.RUNNING
        rig.backend.stop(attempt)
    else:
        eventually(lambda: not rig.is_alive(attempt))
        assert rig.wait(attempt).phase is Phase.LOST
    assert rig.last_line(attempt)["kind"] == "end"
    assert rig.outcomes(attempt)["test_quick"] == "passed"


def test_remove_ends_a_running_attempt_by_name_alone(rig):
    attempt = rig.start_endless()
    rig.connect().remove(attempt.name)
    assert not rig.is_alive(attempt)
    assert rig.backend.names(rig.prefix) == []


def test_an_attempt_that_never_started_is_lost_and_may_be_stopped_and_removed(rig):
    attempt = rig.stage("")
    assert rig.state(attempt).phase is Phase.LOST
    rig.backend.stop(attempt)
    rig.backend.remove(attempt.name)
