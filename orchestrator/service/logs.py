"""A job's logs: those that are stored, then that of an attempt that is still running."""

from collections.abc import Iterator

from orchestrator.dispatch.attempts import attempt_of
from orchestrator.dispatch.context import Farm
from orchestrator.ingest.journal import JournalReader
from orchestrator.model.records import ArtifactKind, Job
from orchestrator.service.browsing import files_of
from orchestrator.store import attempts


def logs_of(farm: Farm, job: Job) -> Iterator[tuple[str, str]]:
    """Pairs of a title and a text."""
    for artifact, content in files_of(farm, job, ArtifactKind.LOG):
        yield f"attempt {artifact.attempt}" if artifact.attempt else "build", content.decode()
    with farm.database.read() as connection:
        running = [record for record in attempts.attempts_of(connection, job.id) if record.ended_at is None]
    for record in running:
        yield f"attempt {record.number}, so far", JournalReader(attempt_of(farm, record).journal).finish().log
