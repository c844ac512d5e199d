"""Stores a run that another farm pushed. The same run again changes only what has changed there."""

import zlib
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import IO, TypeVar
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel, ValidationError

from orchestrator.dispatch.context import Farm
from orchestrator.ingest.limits import MIB, REPORT_BYTES, UNPACKED_BYTES
from orchestrator.model.errors import BadInput
from orchestrator.model.job import ACTIVE
from orchestrator.model.names import checked_label, checked_name
from orchestrator.model.records import Job, Run, RunKind
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.importing import CLOCK_SKEW, EARLIEST
from orchestrator.service.parcels import MANIFEST, Manifest, PackedJob
from orchestrator.service.refreshing import refresh_audits
from orchestrator.service.subjects import source_key
from orchestrator.store import artifacts, audits, jobs, results, runs, timelines
from orchestrator.store.database import Connection

Model = TypeVar("Model", bound=BaseModel)
MAX_TEST_SECONDS = 10**9


@dataclass(frozen=True)
class Received:
    run: Run
    changed: bool


class _Parcel:
    """Counts what is unpacked as it is asked for, since one member may be named many times."""

    def __init__(self, file: IO[bytes]) -> None:
        self._zip = ZipFile(file)
        self._allowance = UNPACKED_BYTES

    def content(self, member: str) -> bytes:
        try:
            size = self._zip.getinfo(member).file_size
        except KeyError:
            raise BadInput(f"the parcel lacks {member!r:.80}; make it with `farm push`") from None
        self._allowance -= size
        if size > REPORT_BYTES or self._allowance < 0:
            limits = f"{REPORT_BYTES // MIB} MiB a file and {UNPACKED_BYTES // MIB} MiB in all"
            raise BadInput(f"unpacked, the parcel is past the limits of {limits}")
        with self._zip.open(member) as unpacking:
            return unpacking.read(size)

    def value(self, member: str, model: type[Model]) -> Model:
        try:
            return model.model_validate_json(self.content(member))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise BadInput(f"{member}: {place}: {first['msg']}; do both farms run the same version?") from None


def receive_parcel(farm: Farm, file: IO[bytes]) -> Received:
    """All of it or nothing."""
    try:
        parcel = _Parcel(file)
        manifest = _checked(parcel.value(MANIFEST, Manifest))
        with farm.database.write() as connection:
            run = _run_for(connection, manifest)
            changes = [_store_job(connection, run, parcel, member) for member in manifest.jobs]
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
        raise BadInput(f"not a parcel that `farm push` made: {error}") from error
    refresh_audits(farm)
    return Received(run, any(changes))


def _checked(manifest: Manifest) -> Manifest:
    if manifest.format > FORMAT_VERSION:
        raise BadInput(f"the parcel's format is newer than {FORMAT_VERSION}; upgrade the server's cuda-farm")
    if not EARLIEST <= manifest.started_at <= datetime.now(UTC) + CLOCK_SKEW:
        raise BadInput(f"the run began at {manifest.started_at.isoformat()}; check the clocks of both machines")
    checked_label(manifest.label)
    checked_name("--branch", manifest.branch)
    return manifest


def _run_for(connection: Connection, manifest: Manifest) -> Run:
    origin = f"Pushed from run {manifest.id} of farm {manifest.origin}"
    for run_id in timelines.runs_started_at(connection, manifest.started_at):
        run = runs.get_run(connection, run_id)
        if origin in run.notes:
            if (run.label, run.branch) != (manifest.label, manifest.branch):
                raise BadInput(f"already pushed as {run.title} on {run.branch}; give the same --label and --branch")
            return run
    notes = [*manifest.notes, origin]
    return runs.add_run(
        connection, RunKind.IMPORT, manifest.label, manifest.branch, notes=notes, started_at=manifest.started_at
    )


def _store_job(connection: Connection, run: Run, parcel: _Parcel, member: str) -> bool:
    packed = parcel.value(member, PackedJob)
    _check_job(member, packed)
    job, is_new = _job_for(connection, run, packed)
    known = artifacts.artifact_digests(connection, job.id)
    has_new_files = False
    for file in packed.files:
        content = artifacts.pack(file.kind, file.name, parcel.content(file.member))
        if content.digest not in known:
            artifacts.add_artifacts(connection, job.id, file.attempt, [content])
            has_new_files = True
    if not (is_new or has_new_files or _has_changed(connection, job, packed)):
        return False
    results.put_results(connection, job, packed.results)
    told = packed.model_dump(include={"status", "detail", "partial", "notes", "seconds", "facts"})
    jobs.update_job(connection, job.id, **told)
    jobs.set_environment(connection, job.id, packed.environment)
    if packed.lock:
        jobs.set_lock(connection, job.id, packed.lock)
    if (source := source_key(packed.spec, packed.lock)) and packed.definitions is not None:
        audits.put_definitions(connection, source, packed.definitions)
    return True


def _check_job(member: str, packed: PackedJob) -> None:
    checked_name(f"{member}: suite", packed.suite)
    checked_name(f"{member}: environment", packed.environment.name)
    if packed.status in ACTIVE:
        raise BadInput(f"{member}: the job is still {packed.status}; push the run when it has ended")
    if not all(0 <= result.duration < MAX_TEST_SECONDS for result in packed.results):
        raise BadInput(f"{member}: a test's duration isn't a number of seconds")


def _job_for(connection: Connection, run: Run, packed: PackedJob) -> tuple[Job, bool]:
    for job in jobs.jobs_of(connection, run.id):
        if (job.suite, job.environment.name) == (packed.suite, packed.environment.name):
            return job, False
    return jobs.add_job(connection, run, packed.suite, packed.environment, status=packed.status, spec=packed.spec), True


def _has_changed(connection: Connection, job: Job, packed: PackedJob) -> bool:
    """New results always come with a new file."""
    told = replace(job, status=packed.status, detail=packed.detail, partial=packed.partial)
    return told != job or jobs.facts_of(connection, job.id) != packed.facts
