"""Queries on what people attach to a finding. It holds on its branch until the finding closes there."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from orchestrator.model.changes import Attachment, AttachmentKind
from orchestrator.model.findings import RunRef
from orchestrator.model.records import MAIN, Run
from orchestrator.store.columns import Packing, among
from orchestrator.store.schema import attachments, closures


@dataclass(frozen=True)
class _Stored:
    run: RunRef
    """One in which the finding was open."""
    attachment: Attachment | None
    """None where a branch has cleared main's."""


_STORED = Packing(_Stored)


def put_attachment(
    connection: Connection, run: Run, key: str, kind: AttachmentKind, attachment: Attachment | None
) -> None:
    place = {"key": key, "kind": kind, "branch": run.branch}
    connection.execute(delete(attachments).filter_by(**place))
    if attachment or run.branch != MAIN:
        connection.execute(
            insert(attachments).values(**place, record=_STORED.pack(_Stored(RunRef.of(run), attachment)))
        )


def attachments_in(connection: Connection, run: Run, keys: Collection[str]) -> dict[tuple[str, str], Attachment | None]:
    """By key and kind. A branch sees main's where it has none of its own."""
    query = select(attachments).where(among(attachments.c.key, keys), attachments.c.branch.in_({run.branch, MAIN}))
    found = {}
    for row in sorted(connection.execute(query), key=lambda row: row.branch != MAIN):
        stored = _STORED.unpack(row.record)
        first, last = sorted((stored.run.at, run.started_at.timestamp()))
        between = closures.c.key == row.key, closures.c.at >= first, closures.c.at < last
        if not connection.execute(select(closures.c.at).where(*between, closures.c.branch == row.branch)).first():
            found[row.key, row.kind] = stored.attachment
    return found
