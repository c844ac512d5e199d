"""The Docker engine that `farm` would use here, with a base image that takes all that was built on it along."""

import contextlib
import io
import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.errors import APIError

from benchmarks.measuring import BenchmarkError, say
from orchestrator.environments.images.bases import DEFAULT_BASE_IMAGE, obtain
from orchestrator.environments.images.builder import CACHE_VOLUME
from orchestrator.environments.images.client import DockerClient, archive
from orchestrator.environments.images.layers import JOB_USER
from orchestrator.model.errors import Unavailable

Image = dict[str, Any]


@dataclass(frozen=True)
class Yard:
    engine: DockerClient
    base: str
    """No layer has been built on it before, so builds start from nothing and share nothing with the user's images."""

    @property
    def variables(self) -> dict[str, str]:
        return {"FARM_BASE_IMAGE": self.base}

    def images(self) -> list[Image]:
        """The base and all that stands on it, each after its parent."""
        listing = self.engine.api.images(all=True)
        found = [image for image in listing if self.base in (image["RepoTags"] or ())]
        for parent in found:
            found += [image for image in listing if image["ParentId"] == parent["Id"]]
        return found

    def run(self, image: str, command: Sequence[str], source: Path) -> str:
        """As a job's user, in a copy of `source`. Returns its output."""
        api = self.engine.patient_api
        settings: dict[str, Any] = {"user": str(JOB_USER), "working_dir": "/job/source", "environment": ["HOME=/job"]}
        container = api.create_container(image, entrypoint=list(command), command=[], **settings)["Id"]
        try:
            with archive({"job/source": source}, source.parent, JOB_USER) as files:
                api.put_archive(container, "/", files)
            api.start(container)
            status, output = api.wait(container)["StatusCode"], api.logs(container).decode(errors="replace")
        finally:
            api.remove_container(container, v=True, force=True)
        if status:
            raise BenchmarkError(f"a container of {image} exited {status}:\n{output[-2000:]}")
        return str(output)


def why_no_docker() -> str | None:
    engine = DockerClient(None)
    try:
        with engine.doing("find the base image"):
            obtain(engine, _usual_base(), say)
    except Unavailable as error:
        return str(error)
    return None


@contextlib.contextmanager
def docker_yard() -> Iterator[Yard]:
    token = uuid.uuid4().hex
    yard = Yard(DockerClient(None), f"cuda-farm-benchmark:{token}")
    api = yard.engine.patient_api
    had_cache = bool(api.volumes({"name": f"^{CACHE_VOLUME}$"})["Volumes"])
    try:
        dockerfile = io.BytesIO(f"FROM {_usual_base()}\nLABEL cuda-farm.benchmark={token}\n".encode())
        list(api.build(fileobj=dockerfile, tag=yard.base, forcerm=True))
        yield yard
    finally:
        for image in reversed(yard.images()):
            api.remove_image(image["Id"], force=True, noprune=True)
        if not had_cache:
            # No build may have got that far, or someone else's may be using it by now.
            with contextlib.suppress(APIError):
                api.remove_volume(CACHE_VOLUME)


def _usual_base() -> str:
    return os.environ.get("FARM_BASE_IMAGE") or DEFAULT_BASE_IMAGE
