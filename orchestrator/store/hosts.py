"""What is remembered of each host: its survey, its failures and whether it is drained."""

from dataclasses import replace

from sqlalchemy import Boolean, Column, Connection, Integer, Table, Text, insert, select

from orchestrator.model.fleet import HostRecord
from orchestrator.model.host import Host
from orchestrator.store.tables import Moment, metadata

hosts = Table(
    "hosts",
    metadata,
    Column("backend", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("drained", Boolean, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("last_failure", Text, nullable=False),
    Column("aside_until", Moment),
    Column("survey", Text),
)


def get_host(connection: Connection, backend: str, name: str) -> HostRecord:
    row = connection.execute(select(hosts).where(hosts.c.backend == backend, hosts.c.name == name)).first()
    if row is None:
        return HostRecord(backend, name)
    return replace(HostRecord(**row._asdict()), survey=Host.model_validate_json(row.survey) if row.survey else None)


def put_host(connection: Connection, record: HostRecord) -> None:
    survey = record.survey and record.survey.model_dump_json()
    connection.execute(insert(hosts).prefix_with("OR REPLACE").values(vars(record) | {"survey": survey}))
