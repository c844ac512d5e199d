import resource
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import create_engine
from sqlalchemy.exc import IntegrityError

from orchestrator.model.environment import Environment
from orchestrator.model.errors import NotFound
from orchestrator.model.hosts import Share
from orchestrator.model.job import Status
from orchestrator.model.records import ArtifactKind, RunKind
from orchestrator.model.results import Cause, Outcome, Result, count_outcomes
from orchestrator.store import attempts, jobs, results, runs
from orchestrator.store.database import Database, StoreError, upgrade
from orchestrator.store.schema import metadata
from tests.support.schema import import_every_table

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
RESULT = st.builds(
    Result,
    id=TEXT,
    outcome=st.sampled_from(Outcome),
    reason=st.none() | TEXT,
    cause=st.none() | st.builds(Cause, TEXT, TEXT, st.none() | TEXT),
    duration=st.integers(0, 10**7).map(lambda millis: millis / 1000),
    location=st.none() | TEXT,
    traceback=st.none() | TEXT,
    collector=st.booleans(),
)


@pytest.fixture
def database(tmp_path):
    opened = Database(tmp_path / "odd name? 100%" / "farm.db")
    yield opened
    opened.close()


def new_job(connection):
    run = runs.add_run(connection, RunKind.RUN, None, "main")
    return jobs.add_job(connection, run, "sample", Environment(name="local"), status=Status.COMPLETE)


@pytest.fixture
def migrated(tmp_path):
    """Made by the first release, and opened by this one."""
    engine = create_engine(f"sqlite:///{tmp_path / 'old.db'}")
    with engine.begin() as connection:
        upgrade(connection, "0001")
    engine.dispose()
    opened = Database(tmp_path / "old.db")
    yield opened
    opened.close()


def test_migrations_build_the_declared_schema(migrated):
    import_every_table()
    with migrated.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(stored=st.lists(RESULT, max_size=8, unique_by=lambda result: result.id))
def test_results_come_back_as_they_went_in(database, stored):
    with database.write() as connection:
        job = new_job(connection)
        results.put_results(connection, job, stored)
        assert results.results_of(connection, job.id) == sorted(stored)
        assert jobs.get_job(connection, job.id).counts == count_outcomes(stored)
        for result in stored:
            assert results.results_of(connection, job.id, test=result.id) == [result]


def test_a_raw_report_comes_back_byte_for_byte(database):
    content = bytes(range(256)) * 50
    with database.write() as connection:
        job = new_job(connection)
        attempts.add_artifacts(connection, job.id, 1, [attempts.pack(ArtifactKind.REPORT, "report.json", content)])
        (artifact,) = attempts.artifacts_of(connection, job.id)
        assert attempts.artifact_content(connection, artifact.id) == content


def test_a_gpu_cannot_be_leased_twice(database):
    with database.write() as connection:
        attempts.add_attempt(connection, new_job(connection).id, "docker", "a", ["GPU-1"], 1)
    with pytest.raises(IntegrityError), database.write() as connection:
        attempts.add_attempt(connection, new_job(connection).id, "native", "local", ["GPU-1"], 1)
    with database.read() as connection:
        assert len(runs.list_runs(connection)) == 1


@pytest.mark.parametrize("shares", [[True, False], [False, True], [True, True, True]])
def test_a_gpu_has_seats_for_two_attempts_that_share_and_no_more(database, shares):
    def lease(connection, shares):
        share = Share(("a",), 1, 0.1) if shares else None
        attempts.add_attempt(connection, new_job(connection).id, "docker", "a", ["GPU-1"], 1, share=share)

    with database.write() as connection:
        for it in shares[:-1]:
            lease(connection, it)
    with pytest.raises(IntegrityError), database.write() as connection:
        lease(connection, shares[-1])


def test_runs_are_ordered_by_their_time_and_scratch_runs_are_not_listed(database):
    with database.write() as connection:
        runs.add_run(connection, RunKind.RUN, "today", "main")
        runs.add_run(connection, RunKind.IMPORT, "old", "main", started_at=datetime(2020, 1, 1, tzinfo=UTC))
        runs.add_run(connection, RunKind.SCRATCH, None, "main")
        assert [run.label for run in runs.list_runs(connection)] == ["today", "old"]
        assert runs.find_run(connection, None).label == "today"
        assert runs.find_run(connection, "2").label == "old"
        for absent in ["9" * 30, "\udcff", ""]:
            with pytest.raises(NotFound):
                runs.find_run(connection, absent)


def test_many_first_openers_share_one_new_database(tmp_path):
    def add_run(_):
        database = Database(tmp_path / "farm.db")
        with database.write() as connection:
            run = runs.add_run(connection, RunKind.RUN, None, "main")
        database.close()
        return run.id

    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(add_run, range(6))) == [1, 2, 3, 4, 5, 6]


def test_a_database_from_a_newer_release_is_refused(database):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer cuda-farm"):
        Database(database.path)


def test_a_foreign_file_is_named_and_left_alone(tmp_path):
    (tmp_path / "farm.db").write_text("not a database, but long enough to be read as one")
    with pytest.raises(StoreError, match=r"farm\.db: file is not a database"):
        Database(tmp_path / "farm.db")
    assert (tmp_path / "farm.db").read_text().startswith("not a database")


def test_the_database_uses_a_write_ahead_log(database):
    connection = sqlite3.connect(database.path)
    assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    connection.close()


@pytest.mark.parametrize(("free", "cause"), [(0, "disk is full. Nothing stored is lost"), (2**30, "disk I/O error")])
def test_a_disk_too_full_to_open_the_database_is_named(database, monkeypatch, free, cause):
    database.close()
    usage = shutil.disk_usage(database.path)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        with pytest.raises(StoreError, match=cause):
            Database(database.path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_thousands_of_reasons_are_each_stored_once(database):
    stored = [Result(f"t{number:04}", Outcome.FAILED, f"why {number}", traceback="E boom") for number in range(1200)]
    with database.write() as connection:
        for some in (stored[::2], stored):
            job = new_job(connection)
            results.put_results(connection, job, some)
            assert results.results_of(connection, job.id) == some
        assert connection.exec_driver_sql("SELECT count(*) FROM remarks").scalar() == len(stored)
