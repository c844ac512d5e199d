"""Adds layers to images, each once: from a Dockerfile, or by running commands that need the network."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from docker.errors import APIError
from docker.types import Mount

from orchestrator.config.folders import IMAGES
from orchestrator.environments.cache import digest, exclusive
from orchestrator.environments.images.client import DockerClient, archive, in_blocks
from orchestrator.environments.indexes import Indexes
from orchestrator.environments.tools import Command, complaint
from orchestrator.model.errors import Unavailable

REPOSITORY = "cuda-farm"
IMAGE_LABEL = "cuda-farm.image"
"""On every image, build container and volume that a build makes. Its value is the kind of layer."""
CACHE_VOLUME = "cuda-farm-packages"
INPUTS = "/run/farm"
"""A volume for a step's files. A commit leaves volumes out, so nothing in it reaches a layer."""

_CACHE = "/run/farm-cache"


@dataclass(frozen=True)
class Step:
    kind: str
    commands: Sequence[Command]
    inputs: Mapping[str, Path] = field(default_factory=dict)
    """By their path under `INPUTS`."""
    cached: bool = False
    """Gets the host's package cache, which is kept from code that the user brings."""


@dataclass(frozen=True)
class ImageBuilder:
    engine: DockerClient
    indexes: Indexes
    network: str
    say: Callable[[str], None]

    def build(self, kind: str, parent: str, content: object, fill: Callable[[Path], None], **arguments: str) -> str:
        """Builds `images/<kind>.Dockerfile`. `fill` writes the context, which `content` must determine."""
        dockerfile = IMAGES / f"{kind}.Dockerfile"
        tag = f"{REPOSITORY}:{kind}-{digest(parent, dockerfile.read_text(encoding='utf-8'), content, arguments)}"
        with self._if_missing(tag, kind) as scratch:
            if scratch:
                fill(scratch)
                entries = {"Dockerfile": dockerfile.resolve()} | {path.name: path for path in scratch.iterdir()}
                self._send(entries, tag, kind, {"PARENT": parent, **arguments})
        return tag

    def run(self, step: Step, parent: str, content: object = None) -> str:
        """Credentials travel with each command, which the engine keeps out of the container's settings."""
        tag = f"{REPOSITORY}:{step.kind}-{digest(parent, content, [command.words for command in step.commands])}"
        with self._if_missing(tag, step.kind) as scratch:
            if scratch:
                with self._container(step, parent) as container:
                    variables = self._hand_over(step, container)
                    for command in step.commands:
                        self._execute(container, command, variables)
                    self.engine.patient_api.commit(container, repository=REPOSITORY, tag=tag.partition(":")[2])
        return tag

    @contextlib.contextmanager
    def _if_missing(self, tag: str, kind: str) -> Iterator[Path | None]:
        """Yields a scratch folder where the image has to be built. The engine tags it only once it is whole."""
        scratch = self.indexes.cache / "images" / digest(tag, self.engine.identity)
        with exclusive(scratch):
            if self.engine.find_image(tag):
                yield None
                return
            self.say(f"building the {kind} layer")
            # A killed build left its folder behind.
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def _send(self, entries: Mapping[str, Path], tag: str, kind: str, arguments: dict[str, str]) -> None:
        output = ""
        with archive(entries, self.indexes.cache) as context:
            events = self.engine.patient_api.build(
                fileobj=in_blocks(context),  # type: ignore[arg-type]
                custom_context=True,
                tag=tag,
                buildargs=arguments,
                network_mode="none",
                forcerm=True,
                use_config_proxy=False,
                decode=True,
                timeout=None,
            )
            for event in events:
                text = event.get("stream", "")
                output = "" if text.startswith(("Step ", " ---> ")) else output + text
                if "error" in event:
                    raise Unavailable(f"can't build the {kind} layer: {complaint(output.strip() or event['error'])}")

    @contextlib.contextmanager
    def _container(self, step: Step, parent: str) -> Iterator[str]:
        """It waits for the end of its input, so it removes itself and its inputs even if this process is killed."""
        api, labels = self.engine.api, {IMAGE_LABEL: step.kind}
        mounts = [Mount(INPUTS, None, labels=labels)]
        if step.cached:
            mounts.append(Mount(_CACHE, CACHE_VOLUME, labels=labels))
        container = api.create_container(
            parent,
            entrypoint=["cat"],
            command=[],
            stdin_open=True,
            labels=labels,
            use_config_proxy=False,
            host_config=api.create_host_config(mounts=mounts, network_mode=self.network, auto_remove=True),
        )["Id"]
        try:
            with contextlib.closing(self.engine.attach(container)):
                api.start(container)
                yield container
        finally:
            # It may be gone already, or going.
            with contextlib.suppress(APIError):
                api.remove_container(container, v=True, force=True)

    def _hand_over(self, step: Step, container: str) -> dict[str, str]:
        """Copies the step's inputs and the means to reach the indexes, and gives the variables that name them."""
        variables = self.indexes.variables | {"HOME": INPUTS, "UV_CACHE_DIR": _CACHE, "UV_LINK_MODE": "copy"}
        entries = dict(step.inputs)
        if bundle := self.indexes.trusted_certificates:
            entries["ca.pem"] = bundle.resolve()
            variables["SSL_CERT_FILE"] = f"{INPUTS}/ca.pem"
        netrc = Path(os.environ.get("NETRC") or Path.home() / ".netrc")
        if step.cached and netrc.is_file():
            entries[".netrc"] = netrc.resolve()
        with archive(entries, self.indexes.cache) as inputs:
            self.engine.patient_api.put_archive(container, INPUTS, in_blocks(inputs))
        return variables

    def _execute(self, container: str, command: Command, variables: dict[str, str]) -> None:
        api = self.engine.patient_api
        execution = api.exec_create(container, list(command.words), environment=variables | dict(command.variables))
        output = api.exec_start(execution["Id"])
        status = api.exec_inspect(execution["Id"])["ExitCode"]
        if status != 0:
            said = complaint(output.decode(errors="replace")) or f"exit status {status}"
            raise Unavailable(f"can't {command.task}: {said}")
