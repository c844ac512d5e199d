"""What only a server answers: its health, and the results of a request to change something."""

from typing import Literal

from orchestrator.model.activity import Activity
from orchestrator.service.remote.client import PushAnswer
from orchestrator.service.views.documents.audits import FindingEntry
from orchestrator.service.views.documents.runs import Document, RunDocument


class HealthDocument(Document):
    status: Literal["ok"]


class ImportDocument(RunDocument):
    changed: bool
    """False where the report was stored already."""


class CancelDocument(Document):
    id: int
    stopping: bool


class AcceptDocument(Document):
    run: int
    accepted: list[FindingEntry]


class ActionDocument(Document):
    activity: list[Activity]
    """What was recorded. Empty where there was nothing left to cancel."""


class PushDocument(Document):
    """The server's answer as `farm push` prints it."""

    id: int
    label: str | None
    branch: str
    changed: bool
    url: str


def push_document(answer: PushAnswer, url: str) -> PushDocument:
    return {
        "format": answer.format,
        "id": answer.id,
        "label": answer.label,
        "branch": answer.branch,
        "changed": answer.changed,
        "url": url,
    }
