"""A whole run as one zip file, which `farm push` sends to another farm."""

import hashlib
import json
from typing import IO, Annotated
from zipfile import ZIP_DEFLATED, ZipFile

from pydantic import AwareDatetime, BaseModel, Field

from orchestrator.dispatch.context import Farm
from orchestrator.model.baselines import Definitions
from orchestrator.model.environment import Environment
from orchestrator.model.errors import BadInput
from orchestrator.model.facts import Facts
from orchestrator.model.job import ACTIVE, JobSpec, Status
from orchestrator.model.lock import Lock
from orchestrator.model.records import ArtifactKind, Job, Run
from orchestrator.model.results import Result
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.documents import result_document
from orchestrator.service.refreshing import refresh_audits
from orchestrator.service.subjects import source_key
from orchestrator.store import artifacts, audits, jobs, results, runs
from orchestrator.store.database import Connection

MANIFEST = "run.json"
MAX_JOBS = 2000
MAX_FILES = 2000
Count = Annotated[int, Field(ge=0, lt=2**31)]


class PackedFile(BaseModel):
    member: str
    kind: ArtifactKind
    name: str
    attempt: Count


class PackedJob(BaseModel):
    suite: str
    environment: Environment
    status: Status
    detail: str
    partial: bool
    notes: list[str]
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    facts: Facts
    spec: JobSpec | None
    lock: Lock | None
    definitions: Definitions | None
    """What the audit read of its source, which the other farm doesn't have."""
    files: Annotated[list[PackedFile], Field(max_length=MAX_FILES)]
    results: list[Result]


class Manifest(BaseModel):
    format: int
    origin: Annotated[str, Field(pattern=r"^[0-9a-f]{10}$")]
    """Stands for the farm that sent it."""
    id: Count
    label: str | None
    branch: str
    started_at: AwareDatetime
    notes: list[str]
    jobs: Annotated[list[str], Field(min_length=1, max_length=MAX_JOBS)]
    """The members that each hold one."""


def write_parcel(farm: Farm, run: Run, file: IO[bytes], *, label: str | None, branch: str | None) -> None:
    """`label` and `branch` replace the run's own."""
    refresh_audits(farm)
    with farm.database.read() as connection, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=3) as parcel:
        members = {f"jobs/{job.id}.json": job for job in jobs.jobs_of(connection, run.id)}
        if any(job.status in ACTIVE for job in members.values()):
            raise BadInput(f"{run.title} is still running; push it when it has ended")
        for member, job in members.items():
            parcel.writestr(member, _job(connection, job, parcel))
        manifest = Manifest(
            format=FORMAT_VERSION,
            origin=hashlib.sha256(runs.farm_token(connection).encode()).hexdigest()[:10],
            id=run.id,
            label=label or run.label,
            branch=branch or run.branch,
            started_at=run.started_at,
            notes=run.notes,
            jobs=list(members),
        )
        parcel.writestr(MANIFEST, manifest.model_dump_json())


def _job(connection: Connection, job: Job, parcel: ZipFile) -> str:
    files = []
    for artifact in artifacts.artifacts_of(connection, job.id):
        member = f"files/{artifact.id}"
        parcel.writestr(member, artifacts.artifact_content(connection, artifact.id))
        files.append(PackedFile(member=member, kind=artifact.kind, name=artifact.name, attempt=artifact.attempt))
    spec, lock = jobs.spec_of(connection, job.id), jobs.lock_of(connection, job.id)
    source = source_key(spec, lock)
    packed = PackedJob(
        **{
            name: getattr(job, name)
            for name in ("suite", "environment", "status", "detail", "partial", "notes", "seconds")
        },
        facts=jobs.facts_of(connection, job.id),
        spec=spec,
        lock=lock,
        definitions=audits.definitions_of(connection, source) if source else None,
        files=files,
        results=[],
    )
    # By name, since Pydantic would write each result as a bare list.
    listed = list(map(result_document, results.results_of(connection, job.id)))
    return json.dumps(packed.model_dump(mode="json") | {"results": listed})
