"""Looks up stored runs with their jobs, results, logs and files, and exports them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator.config.files import suggest
from orchestrator.dispatch.attempts.records import attempt_of
from orchestrator.ingest.journal import JournalReader
from orchestrator.ingest.merge import merge_results
from orchestrator.model.environment import Environment, short_names
from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.job import ACTIVE
from orchestrator.model.records import Artifact, ArtifactKind, Job, Run
from orchestrator.model.results import FAILING, Outcome, Result
from orchestrator.service.farm import Farm
from orchestrator.store import attempts, jobs, lineage, results, runs
from orchestrator.store.database import Connection

RUNS_AT_A_TIME = 100
_MAX_NAME_LENGTH = 80


def find_run(farm: Farm, reference: str | None) -> Run:
    with farm.database.read() as connection:
        return runs.find_run(connection, reference)


def is_run(farm: Farm, name: str) -> bool:
    try:
        find_run(farm, name)
    except NotFound:
        return False
    return True


def each_run(
    farm: Farm, *, branch: str | None = None, limit: int | None = None, offset: int = 0
) -> Iterator[tuple[Run, list[Job]]]:
    """Holds the jobs of only a few runs at a time."""
    with farm.database.read() as connection:
        listed = runs.list_runs(connection, branch=branch, limit=limit, offset=offset)
        for start in range(0, len(listed), RUNS_AT_A_TIME):
            some = listed[start : start + RUNS_AT_A_TIME]
            yield from zip(some, lineage.jobs_by_run(connection, [run.id for run in some]).values(), strict=True)


def find_jobs(farm: Farm, run: Run, suite: str | None = None, environment: str | None = None) -> list[Job]:
    """`environment` is a full name, or the short one that the run's table shows. Without a driver it means any."""
    with farm.database.read() as connection:
        every = jobs.jobs_of(connection, run.id)
    if suite is not None and suite not in (suites := {job.suite for job in every}):
        raise NotFound(f"--suite {suite}: not in {run.title}; {suggest(suite, suites)}")
    found = [job for job in every if suite in (None, job.suite)]
    if environment is None:
        return found
    exact = {job.id: job.environment for job in every}
    families = {job.id: job.environment.on_any_driver() for job in every}
    for environments in (exact, families):
        ids = _ids_named(environment, environments)
        if named := [job for job in found if job.id in ids]:
            return named
    short = short_names(list(exact.values()))
    known = {short[job.environment.name] for job in found}
    raise NotFound(f"--env {environment}: not in {run.title}; {suggest(environment, known)}")


def _ids_named(name: str, environments: Mapping[int, Environment]) -> set[int]:
    """A variant or a pin that all the jobs share may be left out of a short name."""
    every = list(environments.values())
    short, shortest = short_names(every), short_names(every, only_varying=True)
    return {job_id for job_id, it in environments.items() if name in (it.name, short[it.name], shortest[it.name])}


def results_of(farm: Farm, job: Job) -> list[Result]:
    with farm.database.read() as connection:
        return results.results_of(connection, job.id)


def live_results(farm: Farm, connection: Connection, job: Job) -> dict[str, Result]:
    """What a running job's counts include, and the database has only once an attempt ends."""
    running = attempts.attempts_of(connection, job.id) if job.status in ACTIVE else []
    journals = [JournalReader(attempt_of(farm, it).journal).finish() for it in running if it.ended_at is None]
    settled = set(results.settled_ids(connection, job.id)) if journals else set()
    every = (it for journal in journals for it in journal.account.results if it.outcome is not Outcome.NOT_RUN)
    return {it.id: it for it in merge_results([], every) if it.id not in settled}


def with_live_results(farm: Farm, connection: Connection, job: Job, stored: Sequence[Result]) -> Sequence[Result]:
    if job.status not in ACTIVE:
        return stored
    # While an attempt runs, the counts leave out what an earlier one didn't get to.
    every = {it.id: it for it in stored if it.outcome in job.counts} | live_results(farm, connection, job)
    return [every[test] for test in sorted(every)]


def results_so_far(farm: Farm, job: Job) -> Sequence[Result]:
    """Those that its counts stand for, also while it runs."""
    with farm.database.read() as connection:
        return with_live_results(farm, connection, job, results.results_of(connection, job.id))


def files_of(farm: Farm, job: Job, kind: ArtifactKind | None = None) -> Iterator[tuple[Artifact, bytes]]:
    with farm.database.read() as connection:
        for artifact in attempts.artifacts_of(connection, job.id, kind):
            yield artifact, attempts.artifact_content(connection, artifact.id)


def failures_of(farm: Farm, chosen: Iterable[Job]) -> list[tuple[Job, Result]]:
    failing = [job for job in chosen if FAILING & job.counts.keys()]
    return [(job, result) for job in failing for result in results_so_far(farm, job) if result.outcome in FAILING]


def logs_of(farm: Farm, job: Job) -> Iterator[tuple[str, str]]:
    """Pairs of a title and a text."""
    with farm.database.read() as connection:
        records, spec = attempts.attempts_of(connection, job.id), jobs.spec_of(connection, job.id)
    shards = {record.number: f", shard {record.shard}" for record in records if spec and spec.shards > 1}
    for artifact, content in files_of(farm, job, ArtifactKind.LOG):
        number = artifact.attempt
        yield f"attempt {number}{shards.get(number, '')}" if number else "build", content.decode()
    for record in records:
        if record.ended_at is None:
            log = JournalReader(attempt_of(farm, record).journal).finish().log
            yield f"attempt {record.number}{shards.get(record.number, '')}, so far", log


def export_jobs(farm: Farm, chosen: Sequence[Job], folder: Path) -> list[Path]:
    """A folder for each job, with its raw reports byte for byte, its logs, events and facts."""
    try:
        if folder.exists() and any(folder.iterdir()):
            raise BadInput(f"--output {folder}: the folder isn't empty; choose a new one")
        written = []
        for job in chosen:
            job_folder = folder / _file_name(f"{job.id}-{job.suite}-{job.environment.name}")
            for name, content in _files(farm, job):
                job_folder.mkdir(parents=True, exist_ok=True)
                path = _unused(job_folder / name)
                path.write_bytes(content)
                written.append(path)
    except OSError as error:
        raise BadInput(f"--output {folder}: {error.strerror}") from error
    return written


def _files(farm: Farm, job: Job) -> Iterator[tuple[str, bytes]]:
    for artifact, content in files_of(farm, job):
        name = _file_name(artifact.name.rpartition("/")[2].removesuffix(".gz"))
        yield f"attempt-{artifact.attempt}-{name}" if artifact.attempt else name, content
    with farm.database.read() as connection:
        facts = jobs.facts_of(connection, job.id)
    if facts:
        yield "facts.json", json.dumps(facts, indent=1).encode()


def _file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip(".")[:_MAX_NAME_LENGTH] or "report"


def _unused(path: Path) -> Path:
    """Shards often share a file name."""
    candidate, number = path, 1
    while candidate.exists():
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate
