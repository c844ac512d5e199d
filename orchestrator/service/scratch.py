"""Runs stored jobs again as a scratch run: through the same queue and leases, on their own locks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.dispatch.context import Farm
from orchestrator.dispatch.dispatcher import Watcher, dispatch
from orchestrator.dispatch.ending import Ending
from orchestrator.model.errors import BadInput
from orchestrator.model.job import ACTIVE, JobSpec, Status
from orchestrator.model.lock import Lock
from orchestrator.model.records import LOCAL, ArtifactKind, Job, Run, RunKind
from orchestrator.model.results import Result
from orchestrator.plan.matrix import Plan, PlannedJob
from orchestrator.service.browsing import files_of, find_jobs, results_of
from orchestrator.service.running import queued
from orchestrator.store import jobs, runs


@dataclass(frozen=True)
class Scratch:
    """An ended scratch job."""

    job: Job
    results: list[Result]
    notes: dict[str, list[Any]]
    """By instrument."""

    @property
    def problem(self) -> str:
        return problem_of(self.job)


def problem_of(job: Job) -> str:
    """Why a scratch job isn't complete, without the advice to resume it."""
    return job.detail.partition("; `farm resume")[0]


def origin_of(farm: Farm, job: Job) -> tuple[JobSpec, Lock]:
    """What it takes to run the job again. Raises `BadInput` where that can't be done."""
    with farm.database.read() as connection:
        spec, lock = jobs.spec_of(connection, job.id), jobs.lock_of(connection, job.id)
    name = f"{job.suite} in {job.environment.name} of run {job.run_id}"
    if spec is None:
        raise BadInput(f"{name} was imported, so the farm doesn't have its environment; use a run of `farm run`")
    if lock is None:
        fix = "wait for it" if job.status in ACTIVE else f"`farm resume {job.run_id}` tries again"
        raise BadInput(f"{name} has no environment, because it hasn't started; {fix}")
    if lock.source and not lock.source.folder.is_dir():
        raise BadInput(f"{name}: its tests are no longer in the farm's cache; use a newer run")
    return spec, lock


def run_scratch(farm: Farm, work: Sequence[tuple[JobSpec, Lock]], watcher: Watcher) -> Run:
    """At most one job for each suite and environment. They are stored in the order given."""
    plan = Plan([PlannedJob(spec, runnable=True, detail="") for spec, _ in work], [])
    return run_scratch_plan(farm, plan, watcher, [lock for _, lock in work])


def run_scratch_plan(farm: Farm, plan: Plan, watcher: Watcher, locks: Sequence[Lock] = ()) -> Run:
    """Without locks, the jobs resolve their own."""
    with queued(farm, plan, RunKind.SCRATCH, None, LOCAL) as run:
        with farm.database.write() as connection:
            for job, lock in zip(jobs.jobs_of(connection, run.id), locks, strict=False):
                jobs.set_lock(connection, job.id, lock)
        # Nobody takes up a scratch run again, so it is stopped where another run would be left to its cluster.
        dispatch(farm, run.id, Watcher(watcher.show, lambda run_id: watcher.stop(run_id) or _detached(watcher)))
    return run


def was_stopped(farm: Farm, run: Run, watcher: Watcher) -> bool:
    """Whoever stops a run doesn't want more jobs on its account."""
    with farm.database.read() as connection:
        return runs.get_run(connection, run.id).cancel_requested or bool(watcher.stop(run.id)) or watcher.detach()


def scratches_of(farm: Farm, run: Run) -> list[Scratch]:
    return [Scratch(job, results_of(farm, job), _notes(farm, job)) for job in find_jobs(farm, run)]


def _detached(watcher: Watcher) -> Ending | None:
    return Ending(Status.CANCELLED, "The farm was shut down") if watcher.detach() else None


def _notes(farm: Farm, job: Job) -> dict[str, list[Any]]:
    notes: dict[str, list[Any]] = {}
    for _, content in files_of(farm, job, ArtifactKind.NOTES):
        for name, values in json.loads(content).items():
            notes.setdefault(name, []).extend(values)
    return notes
