"""Which acceptances of waivers.toml each history has used up."""

from collections.abc import Collection

from sqlalchemy import Connection, insert, select

from orchestrator.model.baselines import Application
from orchestrator.store.columns import Packing, among
from orchestrator.store.schema import applications

_APPLICATION = Packing(Application)


def add_application(connection: Connection, series_id: int, application: Application) -> None:
    record = _APPLICATION.pack(application)
    connection.execute(insert(applications).values(series_id=series_id, branch=application.branch, record=record))


def applications_of(connection: Connection, series_id: int, branches: Collection[str]) -> list[Application]:
    query = select(applications.c.record).where(
        applications.c.series_id == series_id, among(applications.c.branch, branches)
    )
    return [_APPLICATION.unpack(record) for record in connection.scalars(query)]
