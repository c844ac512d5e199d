"""Named tokens and browsers' sessions. Of their secrets only digests are stored."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    Column,
    Connection,
    ForeignKey,
    Integer,
    LargeBinary,
    Row,
    Table,
    Text,
    delete,
    insert,
    select,
)

from orchestrator.model.access import Role, Token
from orchestrator.store.columns import Moment
from orchestrator.store.schema import metadata

tokens = Table(
    "tokens",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("roles", JSON, nullable=False),
    Column("created_at", Moment, nullable=False),
    sqlite_autoincrement=True,
)
sessions = Table(
    "sessions",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    # Null in a session that began with FARM_TOKEN.
    Column("token_id", Integer, ForeignKey("tokens.id", ondelete="CASCADE")),
    Column("expires_at", Moment, nullable=False),
)
cookie_keys = Table("cookie_keys", metadata, Column("key", Text, primary_key=True))


def add_token(connection: Connection, name: str, roles: frozenset[Role], digest: bytes) -> Token:
    values = {"name": name, "roles": sorted(roles), "digest": digest, "created_at": datetime.now(UTC)}
    return _token(connection.execute(insert(tokens).values(values).returning(tokens)).one())


def list_tokens(connection: Connection) -> list[Token]:
    return [_token(row) for row in connection.execute(select(tokens).order_by(tokens.c.name))]


def token_with(connection: Connection, digest: bytes) -> Token | None:
    row = connection.execute(select(tokens).where(tokens.c.digest == digest)).first()
    return _token(row) if row else None


def remove_token(connection: Connection, name: str) -> None:
    """With its sessions."""
    connection.execute(delete(tokens).where(tokens.c.name == name))


def add_session(connection: Connection, digest: bytes, token_id: int | None, expires_at: datetime) -> None:
    connection.execute(delete(sessions).where(sessions.c.expires_at <= datetime.now(UTC)))
    connection.execute(insert(sessions).values(digest=digest, token_id=token_id, expires_at=expires_at))


def has_session(connection: Connection, digest: bytes) -> bool:
    return connection.execute(select(sessions.c.digest).where(*_live(digest))).first() is not None


def token_of_session(connection: Connection, digest: bytes) -> Token | None:
    row = connection.execute(select(tokens).join_from(sessions, tokens).where(*_live(digest))).first()
    return _token(row) if row else None


def remove_session(connection: Connection, digest: bytes) -> None:
    connection.execute(delete(sessions).where(sessions.c.digest == digest))


def cookie_key(connection: Connection) -> str:
    return str(connection.scalar(select(cookie_keys.c.key)))


def _live(digest: bytes) -> tuple[Any, ...]:
    return sessions.c.digest == digest, sessions.c.expires_at > datetime.now(UTC)


def _token(row: Row[*tuple[Any, ...]]) -> Token:
    return Token(row.id, row.name, frozenset(map(Role, row.roles)), row.created_at)
