"""How long a job's tests are expected to take: by its own history, another farm's, a sibling's, or the suite's file."""

from collections import defaultdict
from functools import cache
from pathlib import Path

from orchestrator.config.files import read_toml
from orchestrator.config.folders import SUITES
from orchestrator.dispatch.farm import Farm
from orchestrator.model.environment import SIMULATOR
from orchestrator.model.job import JobSpec
from orchestrator.model.records import Job
from orchestrator.payload.scheduler.durations import SLOW_SECONDS
from orchestrator.store import jobs, results, shards
from orchestrator.store.database import Connection
from pytest_cuda_farm.nodeids import file_of

BUILT_IN = SUITES / "durations"
MOST_LISTED = 500


def durations_for(farm: Farm, job_id: int, spec: JobSpec) -> dict[str, float]:
    with farm.database.read() as connection:
        if (kept := shards.durations_of(connection, job_id)) is not None:
            return kept
        guide = _guide(connection, jobs.get_job(connection, job_id))
        # What was skipped will mostly be skipped again, and mustn't count as a shard's work.
        durations = results.durations_of(connection, guide.id, skipped=spec.shards > 1) if guide else _built_in(spec)
    if spec.shards == 1:
        return durations
    # A run that ends meanwhile mustn't change the split under a later shard, a retry or a resume.
    with farm.database.write() as connection:
        return shards.keep_durations(connection, job_id, durations)


def summary(durations: dict[str, float]) -> dict[str, float]:
    """Small enough to ship or send: the slow tests, and under each file's id the sum of its others."""
    slowest = set(sorted(durations, key=durations.__getitem__, reverse=True)[:MOST_LISTED])
    listed: dict[str, float] = defaultdict(float)
    for test, seconds in durations.items():
        listed[test if test in slowest and seconds >= SLOW_SECONDS else file_of(test)] += seconds
    return {name: round(seconds, 2) for name, seconds in sorted(listed.items())}


def _guide(connection: Connection, job: Job) -> Job | None:
    """Its own last full job, or else that of the suite's most similar environment."""
    if own := jobs.last_full_job(connection, job.series_id):
        return own
    mine = job.environment

    def likeness(other: Job) -> tuple[bool, bool, bool, int]:
        its = other.environment
        return its.variant == mine.variant, its.device == mine.device, its.cuda_major == mine.cuda_major, other.id

    siblings = filter(None, (jobs.last_full_job(connection, it) for it in results.series_of(connection, job.suite)))
    alike = (it for it in siblings if (it.environment.device == SIMULATOR) == (mine.device == SIMULATOR))
    return max(alike, key=likeness, default=None)


def built_in_seconds(spec: JobSpec) -> float:
    """Of all its tests together; 0 for a suite that ships no durations."""
    return sum(_built_in(spec).values())


def _built_in(spec: JobSpec) -> dict[str, float]:
    """They were measured on a GPU."""
    return _listed_in(BUILT_IN / f"{spec.suite.name}.toml") if spec.gpus else {}


@cache
def _listed_in(file: Path) -> dict[str, float]:
    return read_toml(file) if file.is_file() else {}
