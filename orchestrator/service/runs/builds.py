"""Builds environments ahead of time: on every host that could run them, or for the clusters' registries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from orchestrator.backends.protocol import Say, image_hosts
from orchestrator.backends.registry import IMAGE_BUILDER, clusters
from orchestrator.model.errors import BadInput, Unavailable
from orchestrator.model.hosts import Host
from orchestrator.model.job import JobSpec, Lock
from orchestrator.plan.matrix import Plan, PlannedJob
from orchestrator.plan.placement import refusal
from orchestrator.service.farm import Farm
from orchestrator.service.runs.planning import Request, plan_request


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


def _builders(plan: Plan, job: PlannedJob) -> list[Host]:
    # Building needs no GPU, so a machine without one can prepare for those that have one.
    spec = job.spec if job.runnable else job.spec.model_copy(update={"gpus": 0})
    for pool in plan.pools:
        if hosts := [host for host in pool.hosts if host.name not in pool.down and not refusal(spec, host)]:
            return hosts
    return []


def push_request(farm: Farm, request: Request, say: Say) -> Iterator[Built]:
    if request.choices.python:
        raise BadInput("--push doesn't go with --python, which has no image; drop one of them")
    asked = request.choices.over(farm.config.settings.defaults)
    builder, *_ = image_hosts(farm.config).values()
    for backend, (repository, platform) in _destinations(farm, asked.backend).items():
        choices = request.choices.model_copy(
            update={"backend": IMAGE_BUILDER, "platform": asked.platform or (platform,)}
        )
        for job in plan_request(farm, replace(request, choices=choices)).jobs:
            try:
                yield Built(job.spec, backend, repository, builder.push(repository, job.spec, say))
            except Unavailable as error:
                yield Built(job.spec, backend, repository, problem=str(error))


def _destinations(farm: Farm, backend: str) -> dict[str, tuple[str, str]]:
    """The repository and platform of the cluster that was asked for, or else of each."""
    tables = {name: getattr(farm.config.settings, name) for name in clusters()}
    names = [backend] if backend in tables else list(tables)
    found = {name: (it.registry, str(it.platform)) for name in names if (it := tables[name]) and it.registry}
    if not found:
        raise BadInput(f"--push: farm.toml names no registry; set registry under [{'] or ['.join(names)}]")
    return found
