"""A whole run as one zip file: how `farm push` packs it, and how the receiving farm stores it."""

import hashlib
import json
import zlib
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import IO, Annotated, Any, TypeVar
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, ValidationError

from orchestrator.audit.findings.waiver_file import RepoAcceptance
from orchestrator.ingest.text import MIB, REPORT_BYTES, UNPACKED_BYTES
from orchestrator.model.baselines import Definitions, as_bodies
from orchestrator.model.environment import Environment
from orchestrator.model.errors import BadInput
from orchestrator.model.facts import Facts
from orchestrator.model.job import ACTIVE, Checkout, JobSpec, Lock, Status
from orchestrator.model.names import checked_label, checked_name
from orchestrator.model.origins import NO_ORIGIN, Origin, Tested
from orchestrator.model.records import ArtifactKind, Job, Run, RunKind
from orchestrator.model.results import Cause, Result
from orchestrator.model.value import FORMAT_VERSION, known_fields
from orchestrator.service.farm import Farm
from orchestrator.service.findings.acceptances import read_acceptances
from orchestrator.service.findings.refresh import refresh_audits, source_key, take_in_pushed
from orchestrator.service.runs.imports import CLOCK_SKEW, EARLIEST, store_tested
from orchestrator.store import attempts, audits, jobs, lineage, origins, results, runs
from orchestrator.store.database import Connection
from orchestrator.store.work import outlines_of, put_outlines
from pytest_cuda_farm.journal import LoggedCommit, as_plain
from pytest_cuda_farm.outline import Outline
from pytest_cuda_farm.source.git import COMMITS_RECORDED

MANIFEST = "run.json"
MAX_JOBS = 2000
MAX_FILES = 2000
Count = Annotated[int, Field(ge=0, lt=2**31)]
Model = TypeVar("Model", bound=BaseModel)
MAX_TEST_SECONDS = 10**9
_EACH = {"__all__": {"shards"}}
_SHARDS = {"pytest": {"shards"}, "no_gpu": {"shards"}, "cuda": _EACH, "variants": _EACH}
_NEWER_KEYS: dict[str, Any] = {
    "spec": {"gpu_model": True, "source": {"checkout"}, "suite": _SHARDS},
    "lock": {"source": {"checkout"}},
}
"""Servers of the first release refuse them. Later ones derive the model."""


def _known_result(record: Any) -> Any:
    """Pydantic can't be told to ignore a named tuple's unknown keys."""
    known = known_fields(Result._fields, record)
    if isinstance(known, dict) and known.get("cause"):
        known["cause"] = known_fields(Cause._fields, known["cause"])
    return known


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
    full_definitions: Definitions | None = None
    checkout: Checkout | None = None
    """These two have keys of their own, because servers of the first release would refuse them in their places."""
    files: Annotated[list[PackedFile], Field(max_length=MAX_FILES)]
    results: list[Annotated[Result, BeforeValidator(_known_result)]]
    outlines: list[Outline] = []
    origin: Origin = NO_ORIGIN
    commits: Annotated[list[LoggedCommit], Field(max_length=COMMITS_RECORDED)] = []
    codeowners: tuple[str, str] | None = None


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
    accepted: tuple[RepoAcceptance, ...] = ()
    """From the sender's waivers.toml, which the server may not have."""


def write_bundle(farm: Farm, run: Run, file: IO[bytes], *, label: str | None, branch: str | None) -> None:
    """`label` and `branch` replace the run's own."""
    refresh_audits(farm)
    with farm.database.read() as connection, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=3) as bundle:
        members = {f"jobs/{job.id}.json": job for job in jobs.jobs_of(connection, run.id)}
        if any(job.status in ACTIVE for job in members.values()):
            raise BadInput(f"{run.title} is still running; push it when it has ended")
        for member, job in members.items():
            bundle.writestr(member, _job(connection, job, bundle))
        manifest = Manifest(
            format=FORMAT_VERSION,
            origin=hashlib.sha256(runs.farm_token(connection).encode()).hexdigest()[:10],
            id=run.id,
            label=label or run.label,
            branch=branch or run.branch,
            started_at=run.started_at,
            notes=run.notes,
            jobs=list(members),
            accepted=read_acceptances(farm),
        )
        bundle.writestr(MANIFEST, manifest.model_dump_json())


def _job(connection: Connection, job: Job, bundle: ZipFile) -> str:
    files = []
    for artifact in attempts.artifacts_of(connection, job.id):
        member = f"files/{artifact.id}"
        bundle.writestr(member, attempts.artifact_content(connection, artifact.id))
        files.append(PackedFile(member=member, kind=artifact.kind, name=artifact.name, attempt=artifact.attempt))
    spec, lock = jobs.spec_of(connection, job.id), jobs.lock_of(connection, job.id)
    origin = job.origin
    source = source_key(spec, lock) or origin.definitions
    definitions = audits.definitions_of(connection, source) if source else None
    packed = PackedJob(
        **{
            name: getattr(job, name)
            for name in ("suite", "environment", "status", "detail", "partial", "notes", "seconds")
        },
        facts=jobs.facts_of(connection, job.id),
        spec=spec,
        lock=lock,
        definitions=None,
        full_definitions=definitions,
        checkout=lock.source.checkout if lock and lock.source else origins.reported_checkout(connection, job.id),
        origin=origin,
        commits=origins.ancestors(connection, origin.commit, COMMITS_RECORDED) if origin.commit else [],
        codeowners=origins.codeowners_of(connection, origin.codeowners) if origin.codeowners else None,
        files=files,
        results=[],
        outlines=list(outlines_of(connection, job.id).values()),
    )
    # By name, since Pydantic would write each result as a bare list.
    listed = [
        it._asdict() | {"cause": it.cause and it.cause._asdict(), "work": as_plain(it.work)}
        for it in results.results_of(connection, job.id)
    ]
    document = packed.model_dump(mode="json", exclude=_NEWER_KEYS)
    return json.dumps(document | {"results": listed, "definitions": definitions and as_bodies(definitions)})


@dataclass(frozen=True)
class Received:
    run: Run
    changed: bool


class _Bundle:
    """Counts what is unpacked as it is asked for, since one member may be named many times."""

    def __init__(self, file: IO[bytes]) -> None:
        self._zip = ZipFile(file)
        self._allowance = UNPACKED_BYTES

    def content(self, member: str) -> bytes:
        try:
            size = self._zip.getinfo(member).file_size
        except KeyError:
            raise BadInput(f"the bundle lacks {member!r:.80}; make it with `farm push`") from None
        self._allowance -= size
        if size > REPORT_BYTES or self._allowance < 0:
            limits = f"{REPORT_BYTES // MIB} MiB a file and {UNPACKED_BYTES // MIB} MiB in all"
            raise BadInput(f"unpacked, the bundle is past the limits of {limits}")
        with self._zip.open(member) as unpacking:
            return unpacking.read(size)

    def value(self, member: str, model: type[Model]) -> Model:
        """Keys that a later version added are left out, at every depth."""
        try:
            return model.model_validate_json(self.content(member), extra="ignore")
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise BadInput(f"{member}: {place}: {first['msg']}; do both farms run the same version?") from None


def receive_bundle(farm: Farm, file: IO[bytes]) -> Received:
    """All of it or nothing."""
    try:
        bundle = _Bundle(file)
        manifest = _checked(bundle.value(MANIFEST, Manifest))
        with farm.database.write() as connection:
            run = _run_for(connection, manifest)
            changes = [_store_job(connection, run, bundle, member) for member in manifest.jobs]
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
        raise BadInput(f"not a bundle that `farm push` made: {error}") from error
    take_in_pushed(farm, run, manifest.accepted)
    return Received(run, any(changes))


def _checked(manifest: Manifest) -> Manifest:
    if manifest.format > FORMAT_VERSION:
        raise BadInput(f"the bundle's format is newer than {FORMAT_VERSION}; upgrade the server's cuda-farm")
    if not EARLIEST <= manifest.started_at <= datetime.now(UTC) + CLOCK_SKEW:
        raise BadInput(f"the run began at {manifest.started_at.isoformat()}; check the clocks of both machines")
    checked_label(manifest.label)
    checked_name("--branch", manifest.branch)
    return manifest


def _run_for(connection: Connection, manifest: Manifest) -> Run:
    origin = f"Pushed from run {manifest.id} of farm {manifest.origin}"
    for run_id in lineage.runs_started_at(connection, manifest.started_at):
        run = runs.get_run(connection, run_id)
        if origin in run.notes:
            if (run.label, run.branch) != (manifest.label, manifest.branch):
                raise BadInput(f"already pushed as {run.title} on {run.branch}; give the same --label and --branch")
            return run
    notes = [*manifest.notes, origin]
    return runs.add_run(
        connection, RunKind.IMPORT, manifest.label, manifest.branch, notes=notes, started_at=manifest.started_at
    )


def _store_job(connection: Connection, run: Run, bundle: _Bundle, member: str) -> bool:
    packed = bundle.value(member, PackedJob)
    _check_job(member, packed)
    job, is_new = _job_for(connection, run, packed)
    known = attempts.artifact_digests(connection, job.id)
    has_new_files = False
    for file in packed.files:
        content = attempts.pack(file.kind, file.name, bundle.content(file.member))
        if content.digest not in known:
            attempts.add_artifacts(connection, job.id, file.attempt, [content])
            has_new_files = True
    if not (is_new or has_new_files or _has_changed(connection, job, packed)):
        return _store_tested(connection, job.id, packed)
    results.put_results(connection, job, packed.results)
    put_outlines(connection, job.id, packed.outlines)
    told = packed.model_dump(include={"status", "detail", "partial", "notes", "seconds", "facts"})
    jobs.update_job(connection, job.id, **told)
    jobs.set_environment(connection, job.id, packed.environment)
    if packed.lock:
        tested = packed.lock.source and packed.lock.source.model_copy(update={"checkout": packed.checkout})
        jobs.set_lock(connection, job.id, packed.lock.model_copy(update={"source": tested}))
    if (source := source_key(packed.spec, packed.lock)) and packed.definitions is not None:
        audits.put_definitions(connection, source, packed.full_definitions or packed.definitions)
    _store_tested(connection, job.id, packed)
    return True


def _store_tested(connection: Connection, job_id: int, packed: PackedJob) -> bool:
    """The keys in an origin are made anew, from what has arrived."""
    origin = packed.origin.model_copy(update={"definitions": None, "codeowners": None})
    checkout, definitions = (None, None) if packed.lock else (packed.checkout, packed.full_definitions)
    tested = Tested(origin, checkout, definitions, packed.commits, packed.codeowners)
    return store_tested(connection, jobs.get_job(connection, job_id), tested)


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
