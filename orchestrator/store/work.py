"""Stores tests' work and the outlines of their files, each distinct one once."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache

from pydantic import TypeAdapter
from sqlalchemy import Connection, Table, delete, select

from orchestrator.store.schema import job_outlines, outlines, results, works
from pytest_cuda_farm.journal import as_plain
from pytest_cuda_farm.outline import Outline, Work

_DIGESTS_A_QUERY = 500


def intern_works(connection: Connection, distinct: Iterable[Work]) -> dict[Work, int]:
    listed = list(distinct)
    return dict(zip(listed, _intern(connection, works, list(map(_encoded, listed))), strict=True))


def works_of(connection: Connection, ids: Iterable[int]) -> dict[int, Work]:
    query = "SELECT works.id, record FROM json_each(?) CROSS JOIN works ON works.id = value"
    return {id: _work(record) for id, record in connection.exec_driver_sql(query, (json.dumps(list(ids)),))}


def put_outlines(connection: Connection, job_id: int, new: Sequence[Outline]) -> None:
    if ids := _intern(connection, outlines, [zlib.compress(_encoded(outline)) for outline in new]):
        query = "INSERT OR IGNORE INTO job_outlines (job_id, outline_id) VALUES (?, ?)"
        connection.exec_driver_sql(query, [(job_id, id) for id in ids])


def outlines_of(connection: Connection, job_id: int) -> dict[str, Outline]:
    """By file. They are shared between calls, so don't change them."""
    query = select(outlines.c.record).join(job_outlines, job_outlines.c.outline_id == outlines.c.id)
    found = map(_outline, connection.scalars(query.where(job_outlines.c.job_id == job_id).order_by(outlines.c.id)))
    return {outline.file: outline for outline in found}


def prune_work(connection: Connection) -> None:
    in_use = select(results.c.work_id).where(results.c.work_id.is_not(None))
    connection.execute(delete(works).where(works.c.id.not_in(in_use)))
    connection.execute(delete(outlines).where(outlines.c.id.not_in(select(job_outlines.c.outline_id))))


def ids_by_digest(connection: Connection, table: str, digests: Sequence[bytes]) -> Iterator[tuple[bytes, int]]:
    for start in range(0, len(digests), _DIGESTS_A_QUERY):
        some = tuple(digests[start : start + _DIGESTS_A_QUERY])
        marks = ", ".join("?" * len(some))
        yield from connection.exec_driver_sql(f"SELECT digest, id FROM {table} WHERE digest IN ({marks})", some).all()


def _intern(connection: Connection, table: Table, records: Sequence[bytes]) -> list[int]:
    digests = [hashlib.blake2b(record, digest_size=16).digest() for record in records]
    known = dict(ids_by_digest(connection, table.name, digests))
    if missing := {digest: record for digest, record in zip(digests, records, strict=True) if digest not in known}:
        connection.exec_driver_sql(f"INSERT INTO {table.name} (digest, record) VALUES (?, ?)", list(missing.items()))
        known.update(ids_by_digest(connection, table.name, list(missing)))
    return [known[digest] for digest in digests]


def _encoded(value: Work | Outline) -> bytes:
    return json.dumps(as_plain(value), separators=(",", ":")).encode()


@cache
def _adapters() -> tuple[TypeAdapter[Work], TypeAdapter[Outline]]:
    return TypeAdapter(Work), TypeAdapter(Outline)


def _work(record: bytes) -> Work:
    return _adapters()[0].validate_json(record)


@lru_cache(maxsize=1024)
def _outline(record: bytes) -> Outline:
    """A job shares most of its outlines with its predecessor and its siblings."""
    return _adapters()[1].validate_json(zlib.decompress(record))
