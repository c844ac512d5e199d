"""Keeps the latest challenge of each suite and environment."""

from sqlalchemy import Column, Connection, ForeignKey, Integer, LargeBinary, Table, insert, select

from orchestrator.model.investigations import Challenge
from orchestrator.store.columns import Packing
from orchestrator.store.schema import metadata

# No key to its run: a stale skip stays stale when that run is pruned.
challenges = Table(
    "challenges",
    metadata,
    Column("series_id", Integer, ForeignKey("series.id"), primary_key=True),
    Column("record", LargeBinary, nullable=False),
)

_CHALLENGE = Packing(Challenge)


def put_challenge(connection: Connection, series_id: int, challenge: Challenge) -> None:
    values = {"series_id": series_id, "record": _CHALLENGE.pack(challenge)}
    connection.execute(insert(challenges).prefix_with("OR REPLACE").values(values))


def challenge_of(connection: Connection, series_id: int) -> Challenge | None:
    packed = connection.scalar(select(challenges.c.record).where(challenges.c.series_id == series_id))
    return _CHALLENGE.unpack(packed) if packed else None


def latest_challenges(connection: Connection) -> list[Challenge]:
    return list(map(_CHALLENGE.unpack, connection.scalars(select(challenges.c.record))))
