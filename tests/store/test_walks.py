"""The short ways through history find what reading all of it would."""

import random
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from orchestrator.model.environment import Environment
from orchestrator.model.job import Status
from orchestrator.model.records import RunKind
from orchestrator.service.lookup import RUNS_AT_A_TIME, each_run
from orchestrator.store import jobs, outcomes, runs
from tests.support.nights import Nights

SERIES = list(product(("lib", "other"), ("wheel", "conda", "retired")))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Newest first. Runs are stored out of order, and many share their time."""
    farm, chance, made = Nights(tmp_path_factory.mktemp("walks")).farm, random.Random(1), []
    with farm.database.write() as connection:
        for _ in range(RUNS_AT_A_TIME * 2):
            day, kind = chance.randrange(40), chance.choice([RunKind.SCRATCH, *[RunKind.IMPORT] * 9])
            time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day)
            run = runs.add_run(connection, kind, None, chance.choice(["main", "main", "pull"]), started_at=time)
            its_jobs = [
                jobs.add_job(connection, run, suite, Environment(name=name), status=Status.COMPLETE)
                for suite, name in chance.sample(SERIES, 3)
                if name != "retired" or day < 10
            ]
            made += [] if kind is RunKind.SCRATCH else [(run, its_jobs)]
    return farm, sorted(made, key=lambda pair: (pair[0].started_at, pair[0].id), reverse=True)


def test_all_runs_are_listed_with_their_jobs(history):
    farm, made = history
    assert len(made) > RUNS_AT_A_TIME
    assert list(each_run(farm)) == made


@pytest.mark.parametrize("environment", [None, "conda", "retired", "unknown"])
@pytest.mark.parametrize("branch", [None, "pull", "unknown"])
def test_recent_jobs_are_those_of_the_last_runs_that_have_any(history, environment, branch):
    farm, made = history
    by_run = [
        [job for job in its_jobs if job.suite == "lib" and environment in (None, job.environment.name)]
        for run, its_jobs in made
        if branch in (None, run.branch)
    ]
    with farm.database.read() as connection:
        for limit in (1, 7, 60, 500):
            expected = [job for its_jobs in list(filter(None, by_run))[:limit] for job in its_jobs]
            found = outcomes.recent_jobs(connection, "lib", environment=environment, branch=branch, runs=limit)
            assert found == expected
