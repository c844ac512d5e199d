"""Looks up stored runs, jobs, results and files."""

from collections.abc import Iterable, Iterator

from orchestrator.config.files import suggest
from orchestrator.dispatch.context import Farm
from orchestrator.model.environment import short_names
from orchestrator.model.errors import NotFound
from orchestrator.model.records import Artifact, ArtifactKind, Job, Run
from orchestrator.model.results import FAILING, Result
from orchestrator.store import artifacts, jobs, results, runs, timelines

RUNS_AT_A_TIME = 100


def find_run(farm: Farm, reference: str | None) -> Run:
    with farm.database.read() as connection:
        return runs.find_run(connection, reference)


def each_run(
    farm: Farm, *, branch: str | None = None, limit: int | None = None, offset: int = 0
) -> Iterator[tuple[Run, list[Job]]]:
    """Holds the jobs of only a few runs at a time."""
    with farm.database.read() as connection:
        listed = runs.list_runs(connection, branch=branch, limit=limit, offset=offset)
        for start in range(0, len(listed), RUNS_AT_A_TIME):
            some = listed[start : start + RUNS_AT_A_TIME]
            yield from zip(some, timelines.jobs_by_run(connection, [run.id for run in some]).values(), strict=True)


def find_jobs(farm: Farm, run: Run, suite: str | None = None, environment: str | None = None) -> list[Job]:
    """`environment` is a full name, or the short one that the run's table shows. Without a driver it means any."""
    with farm.database.read() as connection:
        every = jobs.jobs_of(connection, run.id)
    if suite is not None and suite not in (suites := {job.suite for job in every}):
        raise NotFound(f"--suite {suite}: not in {run.title}; {suggest(suite, suites)}")
    found = [job for job in every if suite in (None, job.suite)]
    if environment is None:
        return found
    short = short_names([job.environment for job in every])
    if named := [job for job in found if environment in (job.environment.name, short[job.environment.name])]:
        return named
    families = short_names([job.environment.on_any_driver() for job in every])
    if named := [job for job in found if environment in (job.environment.family, families[job.environment.family])]:
        return named
    known = {short[job.environment.name] for job in found}
    raise NotFound(f"--env {environment}: not in {run.title}; {suggest(environment, known)}")


def results_of(farm: Farm, job: Job) -> list[Result]:
    with farm.database.read() as connection:
        return results.results_of(connection, job.id)


def files_of(farm: Farm, job: Job, kind: ArtifactKind | None = None) -> Iterator[tuple[Artifact, bytes]]:
    with farm.database.read() as connection:
        for artifact in artifacts.artifacts_of(connection, job.id, kind):
            yield artifact, artifacts.artifact_content(connection, artifact.id)


def failures_of(farm: Farm, chosen: Iterable[Job]) -> list[tuple[Job, Result]]:
    failing = [job for job in chosen if FAILING & job.counts.keys()]
    return [(job, result) for job in failing for result in results_of(farm, job) if result.outcome in FAILING]
