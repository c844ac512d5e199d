"""Messages that wait until every receiver has them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import Connection, delete, insert, select, update

from orchestrator.store.sweep_tables import outbox


@dataclass(frozen=True)
class Message:
    tone: Literal["failure", "warning", "success"]
    """Apprise's word for it, which receivers show as a colour or an icon."""
    title: str
    body: str


@dataclass(frozen=True)
class Waiting(Message):
    id: int
    posted_at: datetime
    delivered_to: list[str]
    error: str
    """Why the last try failed; empty before the first."""


def add_message(connection: Connection, message: Message) -> None:
    connection.execute(insert(outbox).values(**asdict(message), posted_at=datetime.now(UTC)))


def waiting_messages(connection: Connection) -> list[Waiting]:
    return [Waiting(**row._asdict()) for row in connection.execute(select(outbox).order_by(outbox.c.id))]


def record_try(connection: Connection, message_id: int, delivered_to: Sequence[str], error: str) -> None:
    connection.execute(update(outbox).where(outbox.c.id == message_id).values(delivered_to=delivered_to, error=error))


def remove_message(connection: Connection, message_id: int) -> None:
    connection.execute(delete(outbox).where(outbox.c.id == message_id))
