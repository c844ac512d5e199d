"""Keeps each finding's bisection, by the run that first showed the finding, so that it lasts as long as that does."""

from collections.abc import Collection

from sqlalchemy import Connection, insert, select

from orchestrator.model.investigations import Bisection
from orchestrator.store.columns import Packing, among
from orchestrator.store.schema import bisections

_BISECTION = Packing(Bisection)


def put_bisection(connection: Connection, first_run_id: int, key: str, bisection: Bisection) -> None:
    values = {"first_run_id": first_run_id, "key": key, "record": _BISECTION.pack(bisection)}
    connection.execute(insert(bisections).prefix_with("OR REPLACE").values(values))


def bisections_of(connection: Connection, first_run_ids: Collection[int]) -> dict[tuple[int, str], Bisection]:
    rows = connection.execute(select(bisections).where(among(bisections.c.first_run_id, first_run_ids)))
    return {(row.first_run_id, row.key): _BISECTION.unpack(row.record) for row in rows}
