"""Queries across results: by outcome, by a part of an id, one test through time, and jobs side by side."""

import json
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import Connection, select

from orchestrator.model.records import Job
from orchestrator.model.results import Outcome, Result
from orchestrator.store.lineage import jobs_by_run
from orchestrator.store.results import CODES, OUTCOMES
from orchestrator.store.schema import moves, series, tests
from orchestrator.store.work import works_of


def results_having(connection: Connection, job_id: int, outcomes: Iterable[Outcome]) -> list[Result]:
    """Without causes, tracebacks and work."""
    return _results(connection, [job_id], "outcome", [CODES[outcome] for outcome in outcomes])[job_id]


def results_among(connection: Connection, job_ids: Sequence[int], test_ids: Iterable[int]) -> dict[int, list[Result]]:
    """By job, without causes and tracebacks."""
    return _results(connection, job_ids, "test_id", list(test_ids), with_work=True)


def differing_results(connection: Connection, old: Job, new: Job) -> tuple[list[Result], list[Result]] | None:
    """Each job's results of the tests whose outcome differs and, if there are any, of all that give a reason.

    None unless the two have the same tests.
    """
    both = "FROM results AS old JOIN results AS new USING (test_id) WHERE old.job_id = ? AND new.job_id = ?"
    differs = "old.outcome != new.outcome"
    query = f"SELECT count(*), total({differs}) {both}"
    shared, differing = connection.exec_driver_sql(query, (old.id, new.id)).one()
    if not shared == sum(old.counts.values()) == sum(new.counts.values()):
        return None
    if not differing:
        return [], []
    query = f"SELECT test_id {both} AND ({differs} OR coalesce(old.remark_id, new.remark_id) IS NOT NULL)"
    test_ids = list(connection.exec_driver_sql(query, (old.id, new.id)).scalars())
    found = _results(connection, [old.id, new.id], "test_id", test_ids)
    return found[old.id], found[new.id]


def tests_matching(connection: Connection, part: str, suite: str | None) -> list[tuple[str, str]]:
    """Pairs of a suite and an id: those with this very id or, failing that, those that hold it."""
    query = select(tests.c.suite, tests.c.node_id)
    query = query.where(tests.c.suite.in_(select(series.c.suite)) if suite is None else tests.c.suite == suite)
    exact = connection.execute(query.where(tests.c.node_id == part)).all()
    rows = exact or connection.execute(query.where(tests.c.node_id.op("GLOB")(f"*{_literally(part)}*")))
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
    walk = (
        f"FROM jobs WHERE series_id = series.id AND branch {'IS NOT' if branch is None else '='} :branch"
        " AND started_at >= :since ORDER BY started_at DESC, run_id DESC"
    )
    chosen = "suite = :suite AND coalesce(:environment, family) IN (family, series.environment)"
    asked = {"suite": suite, "environment": environment, "branch": branch, "runs": runs, "since": 0}
    # What is older than that many runs of the liveliest series can't count, which spares reading the retired ones.
    liveliest = f"SELECT id FROM series WHERE {chosen} ORDER BY (SELECT started_at {walk} LIMIT 1) DESC LIMIT 1"
    since = f"SELECT (SELECT started_at {walk} LIMIT 1 OFFSET :runs - 1) FROM ({liveliest}) AS series"
    asked["since"] = connection.exec_driver_sql(since, asked).scalar() or 0
    newest = (
        f"SELECT DISTINCT run_id FROM series CROSS JOIN jobs ON jobs.id IN (SELECT id {walk} LIMIT :runs)"
        f" WHERE {chosen} ORDER BY started_at DESC, run_id DESC LIMIT :runs"
    )
    run_ids = connection.exec_driver_sql(newest, asked).scalars().all()
    every = (job for its_jobs in jobs_by_run(connection, run_ids).values() for job in its_jobs)
    return [job for job in every if job.suite == suite and environment in (None, *job.environment.names)]


def _results(
    connection: Connection, job_ids: Sequence[int], column: str, values: list[int], *, with_work: bool = False
) -> dict[int, list[Result]]:
    query = (
        "SELECT job_id, node_id, outcome, reason, milliseconds, location, collector, work_id"
        " FROM results JOIN tests ON tests.id = test_id LEFT JOIN remarks ON remarks.id = remark_id"
        f" WHERE job_id IN (SELECT value FROM json_each(?)) AND {column} IN (SELECT value FROM json_each(?))"
        " ORDER BY node_id"
    )
    found: dict[int, list[Result]] = {job_id: [] for job_id in job_ids}
    rows = connection.exec_driver_sql(query, (json.dumps(job_ids), json.dumps(values))).all()
    works = works_of(connection, {row.work_id for row in rows} - {None}) if with_work else {}
    for job_id, test, code, reason, millis, location, collector, work in rows:
        found[job_id].append(
            Result(test, OUTCOMES[code], reason, None, millis / 1000, location, None, bool(collector), works.get(work))
        )
    return found


def _literally(text: str) -> str:
    return "".join(f"[{character}]" if character in "*?[" else character for character in text)


def outcomes_by_test(connection: Connection, job_id: int) -> tuple[dict[int, Outcome], list[int]]:
    """Also which of them are collectors."""
    # As arrays, because a row for each result would cost several times as much.
    arrays = connection.exec_driver_sql(
        "SELECT json_group_array(test_id), json_group_array(outcome),"
        " json_group_array(test_id) FILTER (WHERE collector) FROM results WHERE job_id = ?",
        (job_id,),
    ).one()
    test_ids, codes, collectors = map(json.loads, arrays)
    return dict(zip(test_ids, map(OUTCOMES.__getitem__, codes), strict=True)), collectors


def node_ids(connection: Connection, test_ids: Iterable[int]) -> dict[int, str]:
    """In order of node id."""
    query = "SELECT tests.id, node_id FROM json_each(?) CROSS JOIN tests ON tests.id = value ORDER BY node_id"
    return dict(connection.exec_driver_sql(query, (json.dumps(list(test_ids)),)).all())
