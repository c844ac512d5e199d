"""One job: its attempts, facts and files."""

from dataclasses import dataclass

from orchestrator.dispatch.context import Farm
from orchestrator.model.baselines import FlatFacts
from orchestrator.model.errors import NotFound
from orchestrator.model.known_failures import KnownFailureUse
from orchestrator.model.records import Artifact
from orchestrator.service.documents import Document, run_document
from orchestrator.service.known_failures import KnownFailures
from orchestrator.service.logs import logs_of
from orchestrator.service.subjects import flat_facts_of
from orchestrator.service.views.parts import RunBrief, View
from orchestrator.store import artifacts, jobs, runs

LOG_TAIL_CHARS = 12_000


@dataclass(frozen=True)
class JobView(View):
    run: RunBrief
    job: Document
    """As `farm show --json` gives it."""
    facts: FlatFacts
    """Its facts and lock by dotted name, as comparisons and waivers spell them."""
    known_failures: tuple[KnownFailureUse, ...]
    files: list[Artifact]
    log_tail: str | None
    """The end of its last log. Null where it has none, or the client may not see it."""


def job_view(farm: Farm, job_id: int, *, raw: bool) -> JobView:
    with farm.database.read() as connection:
        job = jobs.get_job(connection, job_id)
        run, files = runs.get_run(connection, job.run_id), artifacts.artifacts_of(connection, job_id)
        facts, known = flat_facts_of(connection, job), KnownFailures(farm, connection).to_show(job)
    tails = [_tail(text) for _, text in logs_of(farm, job)] if raw else []
    (document,) = run_document(farm, run, [job])["jobs"]
    return JobView(RunBrief.of(run), document, facts, known, files, tails[-1] if tails else None)


def job_log(farm: Farm, job_id: int) -> str:
    with farm.database.read() as connection:
        job = jobs.get_job(connection, job_id)
    return "\n".join(f"==> {title}\n{text}" for title, text in logs_of(farm, job))


def job_file(farm: Farm, job_id: int, file_id: int) -> tuple[Artifact, bytes]:
    with farm.database.read() as connection:
        for artifact in artifacts.artifacts_of(connection, job_id):
            if artifact.id == file_id:
                return artifact, artifacts.artifact_content(connection, file_id)
    raise NotFound(f"no file {file_id} in job {job_id}")


def _tail(text: str) -> str:
    return text if len(text) <= LOG_TAIL_CHARS else text[-LOG_TAIL_CHARS:].split("\n", 1)[-1]
