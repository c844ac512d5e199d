"""Builds a request's images and pushes them to the clusters' registries. It needs Docker, but no cluster."""

from collections.abc import Iterator
from dataclasses import replace

from orchestrator.backends.protocol import Say
from orchestrator.dispatch.context import Farm
from orchestrator.environments.registry import push_image
from orchestrator.model.errors import BadInput, Unavailable
from orchestrator.service.building import Built
from orchestrator.service.planning import Request, plan_request


def push_request(farm: Farm, request: Request, say: Say) -> Iterator[Built]:
    if request.choices.python:
        raise BadInput("--push doesn't go with --python, which has no image; drop one of them")
    asked = request.choices.over(farm.config.settings.defaults)
    for backend, (repository, platform) in _destinations(farm, asked.backend).items():
        choices = request.choices.model_copy(update={"backend": "docker", "platform": asked.platform or (platform,)})
        for job in plan_request(farm, replace(request, choices=choices)).jobs:
            try:
                yield Built(job.spec, backend, repository, push_image(repository, job.spec, None, farm.config, say))
            except Unavailable as error:
                yield Built(job.spec, backend, repository, problem=str(error))


def _destinations(farm: Farm, backend: str) -> dict[str, tuple[str, str]]:
    """The repository and platform of the cluster that was asked for, or else of each."""
    settings = farm.config.settings
    tables = {"slurm": settings.slurm, "kubernetes": settings.kubernetes}
    names = [backend] if backend in tables else list(tables)
    found = {name: (it.registry, str(it.platform)) for name in names if (it := tables[name]) and it.registry}
    if not found:
        raise BadInput(f"--push: farm.toml names no registry; set registry under [{'] or ['.join(names)}]")
    return found
