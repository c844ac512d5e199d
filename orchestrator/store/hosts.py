"""What is remembered of each host, and the line of jobs that wait for its GPUs."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Connection,
    Integer,
    Row,
    Table,
    Text,
    UniqueConstraint,
    delete,
    select,
    update,
)
from sqlalchemy.dialects.sqlite import insert

from orchestrator.model.hosts import Host, HostRecord, Share, Wait
from orchestrator.model.job import JobSpec, Status
from orchestrator.model.records import RunKind
from orchestrator.store.columns import Moment, Shaped, part_of
from orchestrator.store.jobs import series_for
from orchestrator.store.schema import jobs, metadata, runs, shards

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
waits = Table(
    "waits",
    metadata,
    Column("id", Integer, primary_key=True),
    part_of("job_id", "jobs"),
    Column("host", Text, nullable=False),
    Column("gpus", JSON, nullable=False),
    Column("count", Integer, nullable=False),
    Column("expires_at", Moment, nullable=False),
    Column("shard", Integer, nullable=False),
    Column("share", Shaped(Share)),
    UniqueConstraint("job_id", "shard", "host"),
)


def get_host(connection: Connection, backend: str, name: str) -> HostRecord:
    row = connection.execute(select(hosts).where(hosts.c.backend == backend, hosts.c.name == name)).first()
    return HostRecord(backend, name) if row is None else _host(row)


def list_hosts(connection: Connection) -> list[HostRecord]:
    return [_host(row) for row in connection.execute(select(hosts).order_by(hosts.c.name, hosts.c.backend))]


def _host(row: Row[*tuple[Any, ...]]) -> HostRecord:
    return replace(HostRecord(**row._asdict()), survey=Host.model_validate_json(row.survey) if row.survey else None)


def put_host(connection: Connection, record: HostRecord) -> None:
    survey = record.survey and record.survey.model_dump_json()
    connection.execute(insert(hosts).prefix_with("OR REPLACE").values(vars(record) | {"survey": survey}))


def waiting_line(connection: Connection) -> list[Wait]:
    """Oldest first."""
    is_its_shard = (shards.c.job_id == waits.c.job_id) & (shards.c.number == waits.c.shard)
    query = (
        select(waits.c.job_id, runs.c.kind == RunKind.SWEEP, *waits.c["gpus", "count", "shard", "host", "share"])
        .select_from(waits.join(jobs).join(runs).join(shards, is_its_shard))
        .where(shards.c.status == Status.QUEUED, waits.c.expires_at > datetime.now(UTC))
    )
    return [Wait(*row) for row in connection.execute(query.order_by(waits.c.id))]


def join_line(connection: Connection, wait: Wait, expires_at: datetime) -> None:
    """A shard that is in the line keeps its place."""
    changing = {"gpus": wait.gpus, "share": wait.share, "expires_at": expires_at}
    statement = insert(waits).values(job_id=wait.job_id, shard=wait.shard, host=wait.host, count=wait.count, **changing)
    connection.execute(statement.on_conflict_do_update(["job_id", "shard", "host"], set_=changing))


def leave_line(connection: Connection, job_id: int, shard: int, host: str | None = None) -> None:
    """Without a host, on all of them."""
    statement = delete(waits).filter_by(job_id=job_id, shard=shard)
    connection.execute(statement if host is None else statement.where(waits.c.host == host))


def move_job(connection: Connection, job_id: int, spec: JobSpec) -> None:
    """The job joins the history of its new environment."""
    started_at = connection.execute(select(jobs.c.started_at).where(jobs.c.id == job_id)).scalar_one()
    values = {
        "series_id": series_for(connection, spec.suite.name, spec.environment, started_at),
        "environment": spec.environment.model_dump(mode="json"),
        "spec": spec.model_dump_json(),
    }
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(values))
