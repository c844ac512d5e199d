"""Writes a run's stored files into a folder."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.dispatch.context import Farm
from orchestrator.model.errors import BadInput
from orchestrator.model.records import Job
from orchestrator.service.browsing import files_of
from orchestrator.store import jobs

_MAX_NAME_LENGTH = 80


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
