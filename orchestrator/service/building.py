"""Builds environments ahead of time, on every host that could run them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.backends.protocol import Say
from orchestrator.dispatch.context import Farm
from orchestrator.model.errors import Unavailable
from orchestrator.model.host import Host
from orchestrator.model.job import JobSpec
from orchestrator.model.lock import Lock
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.plan.matrix import Plan, PlannedJob
from orchestrator.plan.placement import refusal
from orchestrator.service.documents import Document


@dataclass(frozen=True)
class Built:
    spec: JobSpec
    backend: str | None = None
    host: str | None = None
    lock: Lock | None = None
    problem: str = ""


def build_plan(farm: Farm, plan: Plan, say: Say) -> Iterator[Built]:
    for job in plan.jobs:
        hosts = _builders(plan, job)
        if not hosts:
            yield Built(job.spec, problem=job.detail)
        lock = None
        for host in hosts:
            try:
                lock = farm.fleet.backend(host.backend, host.name).prepare(job.spec, lock, say)
                yield Built(job.spec, host.backend, host.name, lock)
            except Unavailable as error:
                yield Built(job.spec, host.backend, host.name, problem=str(error))


def build_document(outcomes: Sequence[Built]) -> Document:
    builds = [
        {
            "suite": built.spec.suite.name,
            "environment": built.spec.environment.name,
            "backend": built.backend,
            "host": built.host,
            "lock": built.lock and built.lock.key,
            "detail": built.problem,
        }
        for built in outcomes
    ]
    return {"format": FORMAT_VERSION, "builds": builds}


def _builders(plan: Plan, job: PlannedJob) -> list[Host]:
    # Building needs no GPU, so a machine without one can prepare for those that have one.
    spec = job.spec if job.runnable else job.spec.model_copy(update={"gpus": 0})
    for pool in plan.pools:
        if hosts := [host for host in pool.hosts if host.name not in pool.down and not refusal(spec, host)]:
            return hosts
    return []
