"""Raw reports, logs and events: stored compressed, returned byte for byte."""

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Row, insert, select

from orchestrator.model.errors import NotFound
from orchestrator.model.records import Artifact, ArtifactKind
from orchestrator.store.tables import artifacts

# Reports are repetitive: higher levels save little and cost more than parsing them does.
_COMPRESSION_LEVEL = 3
_SELECT = select(*artifacts.c["id", "job_id", "attempt", "kind", "name", "size"])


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
