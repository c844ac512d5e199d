"""The short names of environments, as pages and tables show them and as `--env` takes them."""

import pytest

from orchestrator.model.environment import Environment, short_names
from orchestrator.service.lookup import find_jobs
from orchestrator.store.jobs import set_environment

PLAIN = {"name": "", "mode": "conda", "cuda": "12", "platform": "linux-64", "python": "3.12", "device": "1xL4"}


@pytest.mark.parametrize(
    ("asked", "short"),
    [
        ({}, "conda/cu12"),
        ({"variant": "sanitizer"}, "conda/cu12/sanitizer"),
        ({"pins": ["numpy<2"]}, "conda/cu12/pin:numpy<2"),
        ({"variables": ["A=1"], "host_labels": ["wsl"]}, "conda/cu12/host:wsl/A=1"),
    ],
)
def test_a_lone_job_shows_what_was_asked_for(asked, short):
    environment = Environment(**PLAIN, **asked).named_by_axes()
    assert short_names([environment]) == {environment.name: short}


@pytest.mark.parametrize("name", ["conda/cu12/sanitizer", "conda/cu12", "conda/cu12/linux-64/py3.12/1xL4/sanitizer"])
def test_a_lone_job_is_found_with_or_without_its_variant(stocked, name):
    run = stocked.add("one", {"t.py::test_a": "passed"}).run
    (job,) = find_jobs(stocked.farm, run)
    environment = Environment(**PLAIN, driver="580", variant="sanitizer").named_by_axes()
    with stocked.farm.database.write() as connection:
        set_environment(connection, job.id, environment)
    assert [job.environment for job in find_jobs(stocked.farm, run, environment=name)] == [environment]
