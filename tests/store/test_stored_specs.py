"""A job that one release stored means the same to the next."""

import json
from pathlib import Path

import pytest
from sqlalchemy import select

from orchestrator.model.job import JobSpec, Lock, Status
from orchestrator.model.records import RunKind
from orchestrator.store import jobs, runs, schema
from orchestrator.store.database import Database

STORED = json.loads(Path(__file__).with_name("first_release.json").read_text())
"""As the first release wrote them. Never rewrite the file: a key that goes or changes needs a migration."""


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("name, model", [("spec", JobSpec), ("lock", Lock)])
def test_what_the_first_release_stored_reads_the_same(name, model):
    assert holds(model.model_validate_json(json.dumps(STORED[name])).model_dump(mode="json"), STORED[name])


def test_defaults_are_stored_too_so_that_a_release_may_change_them(tmp_path):
    spec, lock, database = JobSpec(**STORED["spec"]), Lock(**STORED["lock"]), Database(tmp_path / "farm.db")
    with database.write() as connection:
        run = runs.add_run(connection, RunKind.RUN, None, "main")
        job = jobs.add_job(connection, run, "sample", spec.environment, status=Status.QUEUED, spec=spec)
        jobs.set_lock(connection, job.id, lock)
        row = connection.execute(select(schema.jobs.c["spec", "lock"])).one()
    database.close()
    assert holds({"spec": json.loads(row.spec), "lock": json.loads(row.lock)}, STORED)
