"""Runs stored jobs again as a scratch run, through the same queue and on their own locks; a shell is one."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.backends.registry import BACKENDS
from orchestrator.dispatch.attempts.records import attempt_of
from orchestrator.dispatch.dispatcher import Watcher, dispatch
from orchestrator.dispatch.endings import Ending
from orchestrator.dispatch.fleet import in_background
from orchestrator.ingest.journal import JournalReader
from orchestrator.model.errors import BadInput, FarmError
from orchestrator.model.job import ACTIVE, JobSpec, Lock, Status
from orchestrator.model.records import LOCAL, ArtifactKind, Job, Run, RunKind
from orchestrator.model.results import Result
from orchestrator.payload.runner.shell import SHELL
from orchestrator.plan.matrix import Plan, PlannedJob
from orchestrator.service.farm import Farm
from orchestrator.service.lookup import files_of, find_jobs, results_of
from orchestrator.service.runs.execution import queued
from orchestrator.store import attempts, jobs, runs

_CLOSED = Ending(Status.CANCELLED, "The shell was closed")


@dataclass(frozen=True)
class Scratch:
    """An ended scratch job."""

    job: Job
    results: list[Result]
    notes: dict[str, list[Any]]
    """By instrument."""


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


def _unshared(spec: JobSpec) -> JobSpec:
    """A neighbour would be one more suspect, and a lifted skip may do anything to a GPU."""
    return spec.model_copy(update={"suite": spec.suite.model_copy(update={"share": False})})


def run_scratch_plan(farm: Farm, plan: Plan, watcher: Watcher, locks: Sequence[Lock] = ()) -> Run:
    """Without locks, the jobs resolve their own."""
    plan = replace(plan, jobs=[replace(job, spec=_unshared(job.spec)) for job in plan.jobs])
    with queued(farm, plan, RunKind.SCRATCH, None, LOCAL) as run:
        with farm.database.write() as connection:
            for job, lock in zip(jobs.jobs_of(connection, run.id), locks, strict=False):
                jobs.set_lock(connection, job.id, lock)
        # Nobody takes up a scratch run again, so it is stopped where another run would be left to its cluster.
        dispatch(farm, run.id, Watcher(watcher.show, lambda: watcher.stop() or _detached(watcher)))
    return run


def was_stopped(farm: Farm, run: Run, watcher: Watcher) -> bool:
    """Whoever stops a run doesn't want more jobs on its account."""
    with farm.database.read() as connection:
        return runs.get_run(connection, run.id).cancel_requested or bool(watcher.stop()) or watcher.detach()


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


@dataclass(frozen=True)
class JobShell:
    command: list[str]
    """Starts the shell. One more word is a command line for it to run."""
    problems: list[str]
    """Of the suite's set-up commands."""


@contextmanager
def opened(farm: Farm, job: Job, say: Callable[[str], None]) -> Iterator[JobShell]:
    spec, lock = origin_of(farm, job)
    if not BACKENDS[spec.backend].has_shell:
        able = " or ".join(name for name, traits in BACKENDS.items() if traits.has_shell)
        raise BadInput(f"the job ran on {spec.backend}, and a shell needs {able}; repeat it with such a --backend")
    closed = threading.Event()
    # Without workers, a debugger gets the terminal.
    suite = spec.suite.model_copy(update={"pytest": spec.suite.pytest.model_copy(update={"workers": 0})})
    spec = spec.model_copy(update={"suite": suite, "only": None, "instruments": {SHELL: None}})
    shells: list[JobShell] = []
    said: set[str] = set()

    def look(jobs: Sequence[Job], activity: Mapping[int, str]) -> None:
        if not shells:
            for line in set(activity.values()) - said:
                said.add(line)
                say(line)
            shells.extend(_shells(farm, jobs[0]))

    watcher = Watcher(look, lambda: _CLOSED if closed.is_set() else None)
    scratch_run = in_background(lambda: run_scratch(farm, [(spec, lock)], watcher))
    try:
        while not shells:
            if wait([scratch_run], 0.1).done:
                raise FarmError(
                    f"the shell couldn't be opened: {scratches_of(farm, scratch_run.result())[0].job.detail}"
                )
        yield shells[0]
    finally:
        closed.set()
        wait([scratch_run])


def _shells(farm: Farm, job: Job) -> Iterator[JobShell]:
    """None until the job has been set up."""
    with farm.database.read() as connection:
        records = attempts.open_attempts(connection, job.run_id)
    for record in records:
        attempt = attempt_of(farm, record)
        for problems in JournalReader(attempt.journal).finish().notes.get(SHELL, []):
            yield JobShell([*farm.fleet.backend(record.backend, record.host).exec_command(attempt), SHELL], problems)
