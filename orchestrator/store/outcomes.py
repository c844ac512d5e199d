"""Queries across results: by outcome, by a part of an id, and one test through time."""

import json
from collections.abc import Collection, Iterable
from itertools import islice

from sqlalchemy import Connection, select

from orchestrator.model.records import Job
from orchestrator.model.results import Outcome, Result
from orchestrator.store.audit_tables import moves
from orchestrator.store.jobs import jobs_of
from orchestrator.store.results import CODES, OUTCOMES
from orchestrator.store.tables import tests

_BRIEFLY = (
    "SELECT node_id, outcome, reason, milliseconds, location, collector"
    " FROM results JOIN tests ON tests.id = test_id LEFT JOIN remarks ON remarks.id = remark_id WHERE job_id = ? AND"
)
_ASKED_FOR = "jobs.branch = coalesce(?1, jobs.branch) AND suite = ?2 AND (?3 IS NULL OR series.environment = ?3)"
_NEWEST_RUNS = (
    "SELECT id, EXISTS (SELECT 1 FROM jobs CROSS JOIN series ON series.id = series_id"
    f" WHERE run_id = runs.id AND {_ASKED_FOR}) FROM runs ORDER BY started_at DESC, id DESC LIMIT ?4"
)
_RUNS_OF_SUITE = (
    f"SELECT DISTINCT run_id, started_at FROM series CROSS JOIN jobs ON series.id = series_id WHERE {_ASKED_FOR}"
    " ORDER BY started_at DESC, run_id DESC LIMIT ?4"
)
_RUNS_SEARCHED_FOR_EACH = 10


def results_having(connection: Connection, job_id: int, outcomes: Iterable[Outcome]) -> list[Result]:
    """Without causes and tracebacks."""
    return _results(connection, job_id, "outcome", [CODES[outcome] for outcome in outcomes])


def results_among(connection: Connection, job_id: int, test_ids: Iterable[int]) -> list[Result]:
    """Without causes and tracebacks."""
    return _results(connection, job_id, "test_id", list(test_ids))


def tests_containing(connection: Connection, part: str, suite: str | None) -> list[tuple[str, str]]:
    """Pairs of a suite and an id."""
    query = select(tests.c.suite, tests.c.node_id).where(tests.c.node_id.op("GLOB")(f"*{_literally(part)}*"))
    rows = connection.execute(query if suite is None else query.where(tests.c.suite == suite))
    return sorted((row.suite, row.node_id) for row in rows)


def interned(connection: Connection, suite: str, node_ids: Collection[str]) -> list[int]:
    return list(connection.scalars(select(tests.c.id).where(tests.c.suite == suite, tests.c.node_id.in_(node_ids))))


def aliases_of(connection: Connection, suite: str, node_id: str) -> list[str]:
    """Every id that the test has had, this one too, from the newest to the oldest."""
    found = set(interned(connection, suite, [node_id]))
    while True:
        touching = moves.c.old_test_id.in_(found) | moves.c.new_test_id.in_(found)
        pairs = connection.execute(select(moves.c.old_test_id, moves.c.new_test_id).where(touching).distinct())
        reached = {test_id for pair in pairs for test_id in pair}
        if reached <= found:
            return list(connection.scalars(select(tests.c.node_id).where(tests.c.id.in_(found)).order_by(-tests.c.id)))
        found |= reached


def recent_jobs(
    connection: Connection, suite: str, *, environment: str | None, branch: str | None, runs: int
) -> list[Job]:
    """The suite's jobs in the last runs that have one, newest first."""
    asked = branch, suite, environment
    with connection.exec_driver_sql(_NEWEST_RUNS, (*asked, runs * _RUNS_SEARCHED_FOR_EACH)) as newest:
        run_ids = list(islice((run_id for run_id, has_job in newest if has_job), runs))
    if len(run_ids) < runs:
        # It ran rarely or long ago, so its own jobs are the shorter way.
        run_ids = list(connection.exec_driver_sql(_RUNS_OF_SUITE, (*asked, runs)).scalars())
    every = (job for run_id in run_ids for job in jobs_of(connection, run_id))
    return [job for job in every if job.suite == suite and environment in (None, job.environment.name)]


def _results(connection: Connection, job_id: int, column: str, values: list[int]) -> list[Result]:
    query = f"{_BRIEFLY} {column} IN (SELECT value FROM json_each(?)) ORDER BY node_id"
    rows = connection.exec_driver_sql(query, (job_id, json.dumps(values)))
    return [
        Result(test, OUTCOMES[code], reason, duration=millis / 1000, location=location, collector=bool(collector))
        for test, code, reason, millis, location, collector in rows
    ]


def _literally(text: str) -> str:
    return "".join(f"[{character}]" if character in "*?[" else character for character in text)
