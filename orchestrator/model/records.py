"""Runs, jobs and attempts as they are stored. Times are aware and in UTC."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Literal

from orchestrator.model.environment import Environment
from orchestrator.model.hosts import Share
from orchestrator.model.job import ACTIVE, Status
from orchestrator.model.origins import NO_ORIGIN, Origin
from orchestrator.model.results import Outcome

MAIN = "main"
LOCAL = "local"


class RunKind(StrEnum):
    RUN = "run"
    SWEEP = "sweep"
    IMPORT = "import"
    SCRATCH = "scratch"
    """An investigation's jobs: queued like any other, but never listed and never a baseline."""


def run_title(run_id: int, label: str | None) -> str:
    return f"run {run_id} ({label})" if label else f"run {run_id}"


@dataclass(frozen=True)
class Run:
    id: int
    label: str | None
    branch: str
    kind: RunKind
    started_at: datetime
    """Runs are ordered by this, then by id."""
    notes: list[str]
    owner: str | None
    """The process that dispatches its jobs; None once they have ended."""
    cancel_requested: bool

    @property
    def title(self) -> str:
        return run_title(self.id, self.label)


@dataclass(frozen=True)
class Job:
    id: int
    run_id: int
    series_id: int
    """The same for all jobs of one suite in one environment."""
    suite: str
    environment: Environment
    status: Status
    detail: str
    partial: bool
    """Narrowed, or a partial import: an absent test means nothing."""
    counts: dict[Outcome, int]
    """Live while the job runs."""
    collected: int | None
    notes: list[str]
    seconds: float
    keyed_as: str | None = None
    origin: Origin = NO_ORIGIN

    @property
    def key_name(self) -> str:
        """What stands for its environment in the keys of its findings."""
        return self.keyed_as or self.environment.name


def total_counts(jobs: Sequence[Job]) -> dict[Outcome, int]:
    totals = {outcome: sum(job.counts.get(outcome, 0) for job in jobs) for outcome in Outcome}
    return {outcome: count for outcome, count in totals.items() if count}


def tested_commits(jobs: Sequence[Job]) -> list[Origin]:
    """One origin for each commit. A run has several where its suites come from different repositories or releases."""
    return list({job.origin.title: job.origin for job in reversed(jobs) if job.origin.commit}.values())[::-1]


@dataclass(frozen=True)
class Shard:
    """A part of a job's tests, with one attempt at a time. Most jobs have one. A complete job no longer has any."""

    job_id: int
    number: int
    """From 1."""
    status: Status
    detail: str
    machines: list[str]
    """The GPUs and driver of each attempt that gave outcomes, without repeats."""


def overall_status(parts: Sequence[Job | Shard]) -> Status:
    statuses = {part.status for part in parts}
    if len(statuses) == 1:
        return statuses.pop()
    if statuses & ACTIVE:
        return Status.RUNNING
    return Status.CANCELLED if Status.CANCELLED in statuses else Status.INCOMPLETE


@dataclass(frozen=True)
class Partner:
    """A job with which an attempt shared a GPU. It is named in full, since its run may be pruned first."""

    run: int
    job: int
    suite: str
    environment: str


@dataclass(frozen=True)
class AttemptRecord:
    id: int
    job_id: int
    number: int
    backend: str
    host: str
    gpus: list[str]
    cores: int
    started_at: datetime
    ended_at: datetime | None
    detail: str
    shard: int
    share: Share | None
    """None where it has its GPUs and cores to itself."""
    partners: list[Partner]
    warm_from: int | None
    """The run that began the kernel caches with which it started."""


class ArtifactKind(StrEnum):
    REPORT = "report"
    LOG = "log"
    EVENTS = "events"
    NOTES = "notes"
    """What a scratch job's instruments observed, as JSON."""


@dataclass(frozen=True)
class Artifact:
    id: int
    job_id: int
    attempt: int
    """0 for an import, or for what came before the first attempt."""
    kind: ArtifactKind
    name: str
    size: int


@dataclass(frozen=True)
class Pruned:
    kind: Literal["image", "prefix", "source", "record", "package cache"]
    name: str
    size: int | None
    """In bytes; a file with several links counts for its share. Docker sizes a volume only by walking all of them."""
    host: str | None = None
