"""Reads the bare outcomes of many jobs side by side, by interned test id."""

import json
from collections.abc import Iterable

from sqlalchemy import Connection

from orchestrator.model.results import Outcome
from orchestrator.store.results import OUTCOMES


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
