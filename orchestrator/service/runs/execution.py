"""Queues, resumes and cancels the jobs of runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.config.choices import AUTO
from orchestrator.dispatch.attempts.recovery import (
    SETTLING,
    abandoned_runs,
    goes_on_alone,
    recover_abandoned,
    take_over,
)
from orchestrator.dispatch.dispatcher import Watcher, dispatch
from orchestrator.dispatch.farm import as_owner
from orchestrator.dispatch.shards import queue_job
from orchestrator.model.activity import Action, Activity, Author
from orchestrator.model.errors import BadInput
from orchestrator.model.job import ACTIVE, JobSpec, Status
from orchestrator.model.records import Run, RunKind
from orchestrator.plan.matrix import Plan, PlannedJob, narrows
from orchestrator.service.farm import Farm
from orchestrator.service.findings.activity import record
from orchestrator.service.findings.audits import read_waivers
from orchestrator.service.runs.planning import plan_again
from orchestrator.store import attempts, hosts, jobs, runs, shards
from orchestrator.store.database import Connection

CANCEL_WAIT_SECONDS = 120


@contextmanager
def queued(farm: Farm, plan: Plan, kind: RunKind, label: str | None, branch: str) -> Iterator[Run]:
    """Stores the plan as a run that this process owns while the block lasts."""
    if kind is not RunKind.SCRATCH:
        read_waivers(farm)  # A bad file must stop the run now, and not its report an hour from now.
    with as_owner(farm.config.home) as owner:
        with farm.database.write() as connection:
            run = runs.add_run(connection, kind, label, branch, notes=plan.left_out, owner=owner)
            for job in plan.jobs:
                # Where none of several backends could take it, a resume may choose among them again.
                undecided = not job.runnable and len({pool.backend for pool in plan.pools}) > 1
                spec = job.spec.model_copy(update={"backend": AUTO}) if undecided else job.spec
                stored = jobs.add_job(
                    connection,
                    run,
                    spec.suite.name,
                    spec.environment,
                    status=Status.QUEUED if job.runnable else Status.NOT_RUN,
                    detail="" if job.runnable else job.detail,
                    partial=narrows(spec.pytest_args) or spec.only is not None,
                    notes=_notes(spec),
                    spec=spec,
                )
                if job.runnable:
                    queue_job(connection, stored.id, spec)
        yield run


def _notes(spec: JobSpec) -> list[str]:
    notes = [f"Left out {left.title}: {left.why}" for left in spec.suite.leave_out]
    return notes if spec.shards == 1 else [*notes, f"Split into {spec.shards} shards; its time is the sum of theirs"]


def resume_jobs(farm: Farm, run: Run, watcher: Watcher) -> None:
    """Runs the tests that have no outcome yet, on each job's own lock and source."""
    if run.kind is RunKind.SCRATCH:
        stop = f"stop it with `farm cancel {run.id}` and " if run.owner else ""
        raise BadInput(
            f"{run.title} belongs to a bisection, challenge, explain, check or shell; {stop}repeat that command"
        )
    read_waivers(farm)
    with farm.database.read() as connection:
        if not any(jobs.spec_of(connection, job.id) for job in jobs.jobs_of(connection, run.id)):
            raise BadInput(f"{run.title} was imported, so the farm can't run its tests; name a run of `farm run`")
        under_way = attempts.open_attempts(connection, run.id)
    for attempt in under_way:
        # Raises before anything changes, where these settings lack the host.
        farm.fleet.backend(attempt.backend, attempt.host)
    placed = _place_unstarted(farm, run)
    with as_owner(farm.config.home) as owner:
        _take_over_once_settled(farm, run, owner)
        with farm.database.write() as connection:
            runs.set_cancel_requested(connection, run.id, False)
            _queue_again(connection, run, placed)
        dispatch(farm, run.id, watcher)


def detached_runs(farm: Farm) -> list[Run]:
    """The runs whose jobs go on in a cluster with no process to follow them. `farm resume` takes them up."""
    return [run for run in abandoned_runs(farm) if run.kind is not RunKind.SCRATCH and goes_on_alone(farm, run.id)]


def _take_over_once_settled(farm: Farm, run: Run, owner: str) -> None:
    while not take_over(farm, run, owner):
        with farm.database.read() as connection:
            other = runs.get_run(connection, run.id).owner
        if other and not other.startswith(SETTLING):
            raise BadInput(f"{run.title} is still running; wait for it, or stop it with `farm cancel {run.id}`")
        time.sleep(0.2)


def _place_unstarted(farm: Farm, run: Run) -> dict[int, PlannedJob]:
    with farm.database.read() as connection:
        ids = [job.id for job in jobs.jobs_of(connection, run.id) if job.status is Status.NOT_RUN]
        specs = {it: spec for it in ids if (spec := jobs.spec_of(connection, it)) and not jobs.lock_of(connection, it)}
    return dict(zip(specs, plan_again(farm, list(specs.values())), strict=True))


def _queue_again(connection: Connection, run: Run, placed: dict[int, PlannedJob]) -> None:
    its_jobs = jobs.jobs_of(connection, run.id)
    owners = {(job.suite, job.environment.name): job.id for job in its_jobs}
    for job in its_jobs:
        if job.status is Status.COMPLETE or not (spec := jobs.spec_of(connection, job.id)):
            continue
        planned = placed.get(job.id)
        if planned and not planned.runnable:
            jobs.update_job(connection, job.id, detail=planned.detail)
        elif planned and owners.setdefault((job.suite, planned.spec.environment.name), job.id) != job.id:
            jobs.update_job(connection, job.id, detail=f"The run already has {planned.spec.environment.name}")
        else:
            if planned:
                hosts.move_job(connection, job.id, planned.spec)
            queue_job(connection, job.id, spec)


def request_cancel(farm: Farm, run: Run, author: Author) -> bool:
    """False where the run had already ended."""
    if cancel_run(farm, run, author):
        return True
    with farm.database.read() as connection:
        return runs.get_run(connection, run.id).owner is not None


def cancel_run(farm: Farm, run: Run, author: Author) -> Activity | None:
    """None where it had ended, or had been told already."""
    with farm.database.write() as connection:
        run = runs.get_run(connection, run.id)
        if not run.owner or run.cancel_requested:
            return None
        runs.set_cancel_requested(connection, run.id, True)
        every = jobs.jobs_of(connection, run.id)
        stopped = [job for job in every if job.status in ACTIVE] or every
        return record(connection, Action.CANCEL, author, f"cancelled {run.title}", on_jobs=stopped)


def cancel_job(farm: Farm, job_id: int, author: Author) -> Activity | None:
    """The run's other jobs go on. None as for `cancel_run`."""
    with farm.database.write() as connection:
        job = jobs.get_job(connection, job_id)
        if not shards.request_cancel(connection, job.id):
            return None
        summary = f"cancelled {job.suite} in {job.environment.name}"
        return record(connection, Action.CANCEL, author, summary, on_jobs=[job])


def wait_until_ended(farm: Farm, run: Run) -> bool:
    deadline = time.monotonic() + CANCEL_WAIT_SECONDS
    while time.monotonic() < deadline:
        recover_abandoned(farm)
        with farm.database.read() as connection:
            if runs.get_run(connection, run.id).owner is None:
                return True
        time.sleep(0.2)
    return False
