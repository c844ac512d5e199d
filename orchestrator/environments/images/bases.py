"""Chooses the image that an environment starts from, and gets it onto a host."""

import os
from collections.abc import Callable
from pathlib import Path

from docker.errors import APIError, DockerException
from requests import Timeout

from orchestrator.config.build import Toolkit
from orchestrator.config.files import path_from
from orchestrator.config.settings import Config
from orchestrator.environments.images.client import DockerClient
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.tools import complaint
from orchestrator.model.environment import Mode
from orchestrator.model.errors import Diagnosis, Unavailable

DEFAULT_BASE_IMAGE = "debian:12-slim"
BASE_IMAGE_FIX = "name an image that the host has in FARM_BASE_IMAGE (scripts/make-base-image makes one)"


def base_image(config: Config) -> str:
    return os.environ.get("FARM_BASE_IMAGE") or config.settings.build.base_image or DEFAULT_BASE_IMAGE


def own_toolkit(config: Config, target: Target) -> Toolkit | None:
    if target.mode not in (Mode.SYSTEM, Mode.CUSTOM):
        return None
    toolkits = config.settings.build.toolkit
    # No fact tells a toolkit's patch release, so only one that is listed under it can stand for it.
    if target.release:
        return toolkits.get(target.release)
    return toolkits.get(target.cuda) or toolkits.get(target.cuda_major)


def runfile_of(config: Config, target: Target) -> Path | None:
    toolkit = own_toolkit(config, target)
    if not (toolkit and toolkit.runfile):
        return None
    path = path_from(config.folder, toolkit.runfile)
    if not path.is_file():
        raise Unavailable(f"{path}: no such file; download NVIDIA's runfile, or correct [build.toolkit] runfile")
    return path.resolve()


def why_missing(engine: DockerClient, image: str) -> str | None:
    """None where the host has the image or its registry offers it. Downloads nothing."""
    try:
        if not engine.find_image(image):
            engine.hasty_api.inspect_distribution(image)  # type: ignore[no-untyped-call]
    except APIError as error:
        return _unobtainable(image, error.explanation)
    except (DockerException, Timeout) as error:
        return _unobtainable(image, "its registry doesn't answer" if isinstance(error, Timeout) else error)
    return None


def obtain(engine: DockerClient, image: str, say: Callable[[str], None]) -> str:
    """The image's id on this host."""
    if not engine.find_image(image):
        say(f"pulling {image}")
        try:
            events = list(engine.patient_api.pull(image, stream=True, decode=True))
        except APIError as error:
            raise Unavailable(_unobtainable(image, error.explanation)) from error
        if failures := [event["error"] for event in events if "error" in event]:
            raise Unavailable(_unobtainable(image, failures[0]))
    return str(engine.api.inspect_image(image)["Id"])  # type: ignore[no-untyped-call]


def _unobtainable(image: str, cause: object) -> str:
    last_words = complaint(cause).rpartition(": ")[2]
    return Diagnosis.of(f"the image {image} isn't on the host and can't be pulled ({last_words})", BASE_IMAGE_FIX)
