"""Where a job's durations come from."""

import socket

import pytest

from orchestrator.config.suites import built_in_suites
from orchestrator.dispatch.durations import BUILT_IN, MOST_LISTED, durations_for, summary
from orchestrator.model.environment import SIMULATOR, Environment
from orchestrator.model.job import JobSpec
from orchestrator.model.records import RunKind
from orchestrator.model.results import Outcome, Result
from orchestrator.model.suite import Suite
from orchestrator.plan.matrix import Plan, PlannedJob
from orchestrator.service.remote.client import Remote
from orchestrator.service.runs.execution import queued
from orchestrator.store import jobs
from tests.support.dashboard import Stocked, serving
from tests.support.nights import Nights


def durations(farm, suite="sample", env="new", device="1xH100", gpus=1, before=lambda run: None):
    spec = JobSpec(suite=Suite(name=suite), environment=Environment(name=env, device=device), backend="x", gpus=gpus)
    with queued(farm, Plan([PlannedJob(spec, True, "")], []), RunKind.RUN, None, "main") as run:
        before(run)
        with farm.database.read() as connection:
            (job,) = jobs.jobs_of(connection, run.id)
        return durations_for(farm, job.id, spec)


def test_a_summary_keeps_the_slowest_tests_and_every_file_s_sum():
    assert summary({"a.py::x": 2, "a.py::y": 0.1, "a.py::z": 0.2}) == {"a.py": 0.3, "a.py::x": 2}
    many = summary({f"a.py::t{n}": 1 + n for n in range(MOST_LISTED + 2)})
    assert (len(many), many["a.py"]) == (MOST_LISTED + 1, 3)


def test_own_history_comes_before_the_likest_sibling_s(tmp_path):
    nights = Nights(tmp_path)
    for seconds, device in enumerate(["1xH100", "1xL4", SIMULATOR], 1):
        nights.add({"x": Result("", Outcome.PASSED, duration=seconds)}, env=device, device=device)

    def seconds(**job):
        return durations(nights.farm, **job)["tests/test_a.py::x"]

    assert [seconds(), seconds(device="1xA100"), seconds(device=SIMULATOR), seconds(env="1xL4")] == [1, 2, 3, 2]
    assert durations(nights.farm, suite="other") == {}


@pytest.mark.parametrize("suite", sorted(file.stem for file in BUILT_IN.iterdir()))
def test_a_built_in_suite_knows_its_slow_tests_on_a_gpu(tmp_path, suite):
    farm = Nights(tmp_path).farm
    assert suite in built_in_suites()
    assert any("::" in test and seconds > 3 for test, seconds in durations(farm, suite).items())
    assert durations(farm, suite, env="cpu", device=SIMULATOR, gpus=0) == {}


def test_a_server_lends_its_own_and_a_run_can_do_without(farm, tmp_path):
    Stocked(farm.folder).add("night", {"t.py::a": "passed", "t.py::b": "passed"}, suite="sample", env="new")
    client, said = Nights(tmp_path / "client").farm, []

    def lent(url, **job):
        return durations(client, before=lambda run: Remote(url).lend_durations(client, said.append, run), **job)

    with serving(farm) as url:
        assert (lent(url), lent(url, env="unknown")) == ({"t.py": 0.2}, {})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert lent(f"http://127.0.0.1:{closed.getsockname()[1]}") == {}
    assert len(said) == 2 and "no durations of sample in unknown" in said[0] and "Going on without" in said[1]
