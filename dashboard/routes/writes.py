"""The routes that change something. Each names the role that it needs."""

import re
import shutil
import tempfile
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self

from fastapi import APIRouter, Form, Request, Response, UploadFile
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from dashboard.access import RunName, TheFarm, site_of
from dashboard.auth import MayRun, MayTriage
from orchestrator.backends.registry import check_interpreter, known_backend
from orchestrator.config.choices import Choices
from orchestrator.model.activity import Author
from orchestrator.model.errors import BadInput
from orchestrator.model.names import checked_name
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.findings.settlements import accept_findings, find_findings
from orchestrator.service.lookup import find_run
from orchestrator.service.remote.bundle import receive_bundle
from orchestrator.service.remote.client import PushAnswer
from orchestrator.service.runs.execution import request_cancel
from orchestrator.service.runs.imports import Destination, import_report
from orchestrator.service.views.documents.audits import finding_entry
from orchestrator.service.views.documents.runs import RunDocument, run_document
from orchestrator.service.views.documents.server import AcceptDocument, CancelDocument, ImportDocument

router = APIRouter(tags=["Changes"])
# A report takes many times its size in memory while it is read.
_upload_lock = threading.Lock()
MAX_FILE_NAME = 50
_NOT_IN_ARGUMENTS = re.compile(r"[\x00\ud800-\udfff]")


class RunRequest(Choices):
    """The options of `farm run`, by their names. Paths are the server's, and start at its farm.toml."""

    model_config = ConfigDict(defer_build=False)

    label: str | None = None

    @field_validator("*")
    @classmethod
    def _valid_as_argument(cls, value: object) -> object:
        """The options don't check for NULs and lone surrogates, which JSON can hold and a command line can't."""
        words = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, tuple) else [value]
        if any(isinstance(word, str) and _NOT_IN_ARGUMENTS.search(word) for word in words):
            raise ValueError("holds a NUL or half a Unicode character")
        return value

    @field_validator("backend")
    @classmethod
    def _is_a_backend(cls, name: str) -> str:
        return known_backend(name)

    @model_validator(mode="after")
    def _backend_takes_the_interpreter(self) -> Self:
        check_interpreter(self)
        return self


class AcceptRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    why: str
    by: str = Field("an API client", description="Who decided. It counts only with FARM_TOKEN.")
    run: str | None = Field(None, description="Default: the newest run that has the key.")


@router.post("/api/imports")
def import_a_report(
    _: MayTriage,
    farm: TheFarm,
    response: Response,
    report: UploadFile,
    suite: Annotated[str, Form()],
    env: Annotated[str, Form()],
    facts: UploadFile | None = None,
    label: Annotated[str | None, Form()] = None,
    branch: Annotated[str | None, Form()] = None,
    partial: Annotated[bool, Form()] = False,
    time: Annotated[datetime | None, Form()] = None,
    commit: Annotated[str | None, Form()] = None,
    url: Annotated[str | None, Form()] = None,
) -> ImportDocument:
    """Store a report, as `farm import` does. Answers with the run."""
    to = Destination(suite, env, label, branch, partial, time and time.replace(tzinfo=time.tzinfo or UTC), commit, url)
    with _upload_lock, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        facts_file = _saved(facts, folder / "facts") if facts else None
        try:
            stored = import_report(farm, _saved(report, folder / "report"), facts_file, to)
        except BadInput as error:
            raise BadInput(str(error).replace(str(folder), "").lstrip("/\\")) from error
    response.headers["Location"] = f"/api/runs/{stored.run.id}"
    return {**run_document(farm, stored.run), "changed": stored.changed}


@router.post("/api/pushes")
def receive_a_run(_: MayTriage, farm: TheFarm, parcel: UploadFile) -> PushAnswer:
    """Store a whole run that `farm push` sends."""
    with _upload_lock:
        received = receive_bundle(farm, parcel.file)
    run = received.run
    return PushAnswer(format=FORMAT_VERSION, id=run.id, label=run.label, branch=run.branch, changed=received.changed)


@router.post("/api/runs", status_code=202)
def start_a_run(_: MayRun, request: Request, farm: TheFarm, response: Response, asked: RunRequest) -> RunDocument:
    """Start a run in the background. Answers with the run once it is planned."""
    run_id = site_of(request).launcher.start(asked, asked.label)
    response.headers["Location"] = f"/api/runs/{run_id}"
    return run_document(farm, find_run(farm, str(run_id)))


@router.post("/api/runs/{run:path}/cancel", status_code=202)
def cancel_a_run(actor: MayRun, farm: TheFarm, run: RunName) -> CancelDocument:
    """Tell a run to stop, keeping what has finished. `stopping` is false where it had ended."""
    found = find_run(farm, run)
    return {
        "format": FORMAT_VERSION,
        "id": found.id,
        "stopping": request_cancel(farm, found, Author(actor.recorded_as())),
    }


@router.post("/api/findings/{key}/accept")
def accept_a_finding(actor: MayTriage, farm: TheFarm, key: str, acceptance: AcceptRequest) -> AcceptDocument:
    """Record that a change was meant, as `farm accept` does."""
    run, findings = find_findings(farm, [key], find_run(farm, acceptance.run) if acceptance.run else None)
    by = checked_name("by", actor.recorded_as(acceptance.by))
    accepted = accept_findings(farm, run, findings, acceptance.why, by)
    return {"format": FORMAT_VERSION, "run": run.id, "accepted": list(map(finding_entry, accepted))}


def _saved(upload: UploadFile, folder: Path) -> Path:
    """Keeps the upload's file name, which is stored with it, apart from characters that are unsafe in a path."""
    own = (upload.filename or "").replace("\\", "/").rpartition("/")[2][-MAX_FILE_NAME:]
    name = "".join(letter if letter.isalnum() or letter in "._-" else "-" for letter in own).strip(".")
    folder.mkdir()
    path = folder / (name or folder.name)
    with path.open("wb") as file:
        shutil.copyfileobj(upload.file, file)
    return path
