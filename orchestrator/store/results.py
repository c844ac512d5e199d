"""Stores and reads results, with their test ids and texts interned."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from orchestrator.model.records import Job
from orchestrator.model.results import Cause, Outcome, Result
from orchestrator.store.jobs import update_job
from orchestrator.store.schema import attempts, results, series, tests
from orchestrator.store.work import ids_by_digest, intern_works, works_of
from pytest_cuda_farm.outline import Work

# The position is what the database holds: append only.
OUTCOMES = (
    Outcome.PASSED,
    Outcome.FAILED,
    Outcome.ERROR,
    Outcome.SKIPPED,
    Outcome.XFAILED,
    Outcome.XPASSED,
    Outcome.CRASHED,
    Outcome.TIMEOUT,
    Outcome.DESELECTED,
    Outcome.NOT_RUN,
)
CODES = {outcome: code for code, outcome in enumerate(OUTCOMES)}


class _Remark(NamedTuple):
    """The texts of a result, named as the columns of `remarks`. Its digest is stored, so the order can't change."""

    reason: str | None
    location: str | None
    cause_type: str | None
    cause_message: str | None
    cause_location: str | None
    traceback: str | None


_REMARK_COLUMNS = ", ".join(_Remark._fields)
_NO_REMARK = _Remark._make(None for _ in _Remark._fields)


def put_results(connection: Connection, job: Job, new: Sequence[Result], attempt: int = 0) -> None:
    """Adds to the job's results, replacing those with the same id, and updates its counts."""
    # These paths carry thousands of rows, so they pass plain tuples to the driver.
    if new:
        test_ids = _intern_tests(connection, job.suite, [result.id for result in new])
        texts = list(map(_remark_of, new))
        remark_ids = _intern_remarks(connection, set(texts) - {_NO_REMARK})
        work_ids = intern_works(connection, {result.work for result in new if result.work})
        connection.exec_driver_sql(
            "INSERT OR REPLACE INTO results"
            " (job_id, test_id, outcome, collector, attempt, milliseconds, remark_id, work_id)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            # In key order, which fills the table's pages.
            sorted(
                (
                    job.id,
                    test_ids[r.id],
                    CODES[r.outcome],
                    r.collector,
                    attempt,
                    _millis(r),
                    remark_ids.get(text),
                    r.work and work_ids[r.work],
                )
                for r, text in zip(new, texts, strict=True)
            ),
        )
    tally = select(results.c.outcome, func.count()).where(results.c.job_id == job.id).group_by(results.c.outcome)
    counts = {OUTCOMES[code]: count for code, count in connection.execute(tally)}
    update_job(connection, job.id, counts=counts, collected=sum(counts.values()))


def results_of(
    connection: Connection, job_id: int, *, test: str | None = None, outcome: Outcome | None = None
) -> list[Result]:
    """In order of id. With `test`, that one result or none."""
    query = (
        f"SELECT node_id, outcome, milliseconds, collector, work_id, {_REMARK_COLUMNS}"
        " FROM results JOIN tests ON tests.id = test_id LEFT JOIN remarks ON remarks.id = remark_id WHERE job_id = ?"
    )
    if outcome is not None:
        query += f" AND outcome = {CODES[outcome]}"
    if test is None:
        rows = connection.exec_driver_sql(f"{query} ORDER BY node_id", (job_id,)).all()
    else:
        suite = "SELECT suite FROM series JOIN jobs ON series.id = series_id WHERE jobs.id = ?"
        rows = connection.exec_driver_sql(
            f"{query} AND node_id = ? AND suite = ({suite})", (job_id, test, job_id)
        ).all()
    works = works_of(connection, {row.work_id for row in rows} - {None})
    return [_result_of(row, works) for row in rows]


def outcomes_of(connection: Connection, job_id: int) -> dict[str, Outcome]:
    query = select(tests.c.node_id, results.c.outcome).join(results, results.c.test_id == tests.c.id)
    return {test: OUTCOMES[code] for test, code in connection.execute(query.where(results.c.job_id == job_id))}


def settled_ids(connection: Connection, job_id: int, shard: int = 1) -> list[str]:
    """The tests of the job that have an outcome, unless another shard gave it."""
    of_others = select(attempts.c.number).where(attempts.c.job_id == job_id, attempts.c.shard != shard)
    query = select(tests.c.node_id).join(results, results.c.test_id == tests.c.id).where(results.c.job_id == job_id)
    query = query.where(results.c.outcome != CODES[Outcome.NOT_RUN], results.c.attempt.not_in(of_others))
    return list(connection.scalars(query))


def durations_of(connection: Connection, job_id: int, *, skipped: bool = False) -> dict[str, float]:
    """By default without the skipped tests, whose times say nothing of how long they would take."""
    query = select(tests.c.node_id, results.c.milliseconds).join(results, results.c.test_id == tests.c.id)
    idle = [CODES[Outcome.DESELECTED], *([] if skipped else [CODES[Outcome.SKIPPED]])]
    ran = query.where(results.c.job_id == job_id, results.c.outcome.not_in(idle), ~results.c.collector)
    return {node_id: millis / 1000 for node_id, millis in connection.execute(ran)}


def series_of(connection: Connection, suite: str) -> list[int]:
    return list(connection.scalars(select(series.c.id).where(series.c.suite == suite)))


def _remark_of(result: Result) -> _Remark:
    cause_type, message, cause_location = result.cause or (None, None, None)
    return _Remark(result.reason, result.location, cause_type, message, cause_location, result.traceback)


def _result_of(row: Sequence[Any], works: dict[int, Work]) -> Result:
    node_id, code, millis, collector, work, reason, location, cause_type, message, cause_location, traceback = row
    return Result(
        id=node_id,
        outcome=OUTCOMES[code],
        reason=reason,
        cause=None if cause_type is None else Cause(cause_type, message, cause_location),
        duration=millis / 1000,
        location=location,
        traceback=traceback and zlib.decompress(traceback).decode(),
        collector=bool(collector),
        work=works.get(work),
    )


def _millis(result: Result) -> int:
    return round(result.duration * 1000)


def _intern_tests(connection: Connection, suite: str, node_ids: list[str]) -> dict[str, int]:
    def look_up(wanted: list[str]) -> dict[str, int]:
        query = "SELECT node_id, tests.id FROM json_each(?) CROSS JOIN tests ON suite = ? AND node_id = value"
        return dict(connection.exec_driver_sql(query, (json.dumps(wanted), suite)).all())

    known = look_up(node_ids)
    if missing := sorted(set(node_ids) - known.keys()):
        connection.exec_driver_sql("INSERT INTO tests (suite, node_id) VALUES (?, ?)", [(suite, n) for n in missing])
        known |= look_up(missing)
    return known


def _intern_remarks(connection: Connection, remarks: Iterable[_Remark]) -> dict[_Remark, int]:
    by_digest = {hashlib.blake2b(json.dumps(remark).encode(), digest_size=16).digest(): remark for remark in remarks}
    known = dict(ids_by_digest(connection, "remarks", list(by_digest)))
    if missing := [digest for digest in by_digest if digest not in known]:
        connection.exec_driver_sql(
            f"INSERT INTO remarks (digest, {_REMARK_COLUMNS}) VALUES (?{', ?' * len(_Remark._fields)})",
            [(digest, *_as_stored(by_digest[digest])) for digest in missing],
        )
        known.update(ids_by_digest(connection, "remarks", missing))
    return {remark: known[digest] for digest, remark in by_digest.items()}


def _as_stored(remark: _Remark) -> tuple[str | bytes | None, ...]:
    *texts, traceback = remark
    return *texts, None if traceback is None else zlib.compress(traceback.encode())
