"""Attempts, the GPUs that they lease, and the reports and logs that they leave."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select, update

from orchestrator.model.errors import NotFound
from orchestrator.model.hosts import SEATS, Share
from orchestrator.model.records import Artifact, ArtifactKind, AttemptRecord, Partner
from orchestrator.store.jobs import get_job
from orchestrator.store.schema import artifacts, attempts, jobs, leases, runs

_RECENT_JOBS = 4
# Reports are repetitive: higher levels save little and cost more than parsing them does.
_COMPRESSION_LEVEL = 3
_SELECT = select(*artifacts.c["id", "job_id", "attempt", "kind", "name", "size"])


def add_attempt(
    connection: Connection,
    job_id: int,
    backend: str,
    host: str,
    gpus: Sequence[str],
    cores: int,
    shard: int = 1,
    share: Share | None = None,
) -> AttemptRecord:
    """Leases the GPUs too: one seat of each if it shares, or else all. Their primary key refuses a lease too many."""
    others = [record for record in lease_holders(connection) if set(gpus).intersection(record.gpus)] if gpus else []
    for other in others:
        met = list(dict.fromkeys([*other.partners, _partner(connection, job_id)]))
        connection.execute(update(attempts).where(attempts.c.id == other.id).values(partners=met))
    partners = list(dict.fromkeys(_partner(connection, other.job_id) for other in others))
    number = select(func.count() + 1).where(attempts.c.job_id == job_id).scalar_subquery()
    values = {"job_id": job_id, "backend": backend, "host": host, "gpus": list(gpus), "cores": cores, "shard": shard}
    statement = insert(attempts).values(
        **values, share=share, partners=partners, number=number, started_at=datetime.now(UTC)
    )
    attempt = AttemptRecord(**connection.execute(statement.returning(attempts)).one()._asdict())
    for gpu in gpus:
        free = set(range(SEATS)).difference(connection.scalars(select(leases.c.seat).where(leases.c.gpu == gpu)))
        for seat in [min(free, default=0)] if share else range(SEATS):
            connection.execute(insert(leases).values(gpu=gpu, seat=seat, attempt_id=attempt.id))
    return attempt


def _partner(connection: Connection, job_id: int) -> Partner:
    job = get_job(connection, job_id)
    return Partner(job.run_id, job.id, job.suite, job.environment.name)


def end_attempt(
    connection: Connection, attempt_id: int, detail: str, at: datetime, warm_from: int | None = None
) -> None:
    """Its GPUs stay leased until the backend confirms that it is dead."""
    ended = update(attempts).where(attempts.c.id == attempt_id)
    connection.execute(ended.values(ended_at=at, detail=detail, warm_from=warm_from))


def release_gpus(connection: Connection, attempt_id: int) -> None:
    connection.execute(delete(leases).where(leases.c.attempt_id == attempt_id))


def attempts_of(connection: Connection, job_id: int) -> list[AttemptRecord]:
    return _where(connection, attempts.c.job_id == job_id)


def open_attempts(connection: Connection, run_id: int | None = None) -> list[AttemptRecord]:
    """Without a run, those of all runs. Only a run with an owner has any."""
    return _where(connection, _is_open(run_id))


def _is_open(run_id: int | None = None) -> ColumnElement[bool]:
    run_ids = select(runs.c.id).where(runs.c.owner >= "") if run_id is None else [run_id]
    of_runs = attempts.c.job_id.in_(select(jobs.c.id).where(jobs.c.run_id.in_(run_ids)))
    return of_runs & attempts.c.ended_at.is_(None)


def recent_hosts(connection: Connection, series_id: int, backend: str) -> frozenset[str]:
    newest_first = jobs.c.started_at.desc(), jobs.c.run_id.desc()
    recent = select(jobs.c.id).where(jobs.c.series_id == series_id).order_by(*newest_first).limit(_RECENT_JOBS)
    query = select(attempts.c.host).where(attempts.c.job_id.in_(recent), attempts.c.backend == backend)
    return frozenset(connection.scalars(query))


def lease_holders(connection: Connection) -> list[AttemptRecord]:
    return _where(connection, attempts.c.id.in_(select(leases.c.attempt_id)))


def occupants(connection: Connection, host: str) -> list[AttemptRecord]:
    """The holders of all leases, since a GPU may belong to hosts of several names, and what runs here without one."""
    without_gpu = _is_open() & (attempts.c.host == host) & (func.json_array_length(attempts.c.gpus) == 0)
    return [*lease_holders(connection), *_where(connection, without_gpu)]


def ended_lease_holders(connection: Connection) -> list[AttemptRecord]:
    """Attempts that were given up without word from their host that they are dead."""
    return [record for record in lease_holders(connection) if record.ended_at]


def _where(connection: Connection, condition: ColumnElement[bool]) -> list[AttemptRecord]:
    rows = connection.execute(select(attempts).where(condition).order_by(attempts.c.id))
    return [AttemptRecord(**row._asdict()) for row in rows]


@dataclass(frozen=True)
class Packed:
    """Made before the transaction, so that compressing never holds the write lock."""

    kind: ArtifactKind
    name: str
    size: int
    digest: bytes
    deflated: bytes


def pack(kind: ArtifactKind, name: str, content: bytes) -> Packed:
    return Packed(
        kind, name, len(content), hashlib.sha256(content).digest(), zlib.compress(content, _COMPRESSION_LEVEL)
    )


def add_artifacts(connection: Connection, job_id: int, attempt: int, packed: Iterable[Packed]) -> None:
    for artifact in packed:
        connection.execute(insert(artifacts).values(job_id=job_id, attempt=attempt, **vars(artifact)))


def artifact_digests(connection: Connection, job_id: int) -> set[bytes]:
    return set(connection.scalars(select(artifacts.c.digest).where(artifacts.c.job_id == job_id)))


def artifacts_of(connection: Connection, job_id: int, kind: ArtifactKind | None = None) -> list[Artifact]:
    rows = connection.execute(_SELECT.where(artifacts.c.job_id == job_id).order_by(artifacts.c.id))
    return [_artifact(row) for row in rows if kind in (None, row.kind)]


def artifact_content(connection: Connection, artifact_id: int) -> bytes:
    deflated = connection.scalar(select(artifacts.c.deflated).where(artifacts.c.id == artifact_id))
    if deflated is None:
        raise NotFound(f"no stored file {artifact_id}")
    return zlib.decompress(deflated)


def _artifact(row: Row[*tuple[Any, ...]]) -> Artifact:
    return replace(Artifact(**row._asdict()), kind=ArtifactKind(row.kind))
