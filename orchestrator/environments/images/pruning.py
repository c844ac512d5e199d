"""Removes from a Docker engine the images that this farm built and hasn't used for long."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from docker.errors import APIError, NotFound
from filelock import Timeout

from orchestrator.environments.cache import digest, exclusive, is_building
from orchestrator.environments.images.builder import CACHE_VOLUME, REPOSITORY
from orchestrator.environments.images.client import DockerClient
from orchestrator.model.records import Pruned

_CONFLICT = 409


@dataclass(frozen=True)
class _Image:
    id: str
    parent: str
    tags: list[str]
    created: float
    size: int
    """With its parents'."""


@dataclass(frozen=True)
class ImagePruner:
    host: str
    engine: DockerClient
    cache: Path
    cutoff: float
    """What was built before this time may go."""
    dry_run: bool

    def images(self, wanted: Collection[str]) -> Iterator[Pruned]:
        """Spares the images with a `wanted` tag, those of containers and of others, and all that lies under them."""
        images = self._listing()
        in_use = {container["ImageID"] for container in self.engine.api.containers(all=True)}
        tagged = [image for image in images.values() if image.tags or image.id in in_use]
        kept = (image for image in tagged if image.id in in_use or not self._is_stale(image, wanted))
        needed = {lower.id for image in kept for lower in _chain(image, images)}
        doomed = [list(_chain(image, images)) for image in tagged if image.id not in needed]
        for image, *lower in sorted(doomed, key=len, reverse=True):
            # A build may be about to put a new layer on an old one.
            if is_building(self.cache):
                return
            if self.dry_run or self._remove(image):
                size = image.size - next((parent.size for parent in lower if parent.tags), 0)
                yield Pruned("image", max(image.tags, key=len), size, self.host)

    def package_cache(self) -> Iterator[Pruned]:
        """Docker refuses to remove it while a build has it."""
        with suppress(NotFound):
            created = self.engine.api.inspect_volume(CACHE_VOLUME)["CreatedAt"]
            in_use = self.engine.api.containers(all=True, filters={"volume": CACHE_VOLUME})
            if datetime.fromisoformat(created).timestamp() < self.cutoff and not in_use:
                if not self.dry_run:
                    self.engine.patient_api.remove_volume(CACHE_VOLUME)
                yield Pruned("package cache", CACHE_VOLUME, None, self.host)

    def _listing(self) -> dict[str, _Image]:
        return {
            row["Id"]: _Image(row["Id"], row["ParentId"], _tags(row["RepoTags"]), row["Created"], row["Size"])
            for row in self.engine.api.images(all=True)
        }

    def _is_stale(self, image: _Image, wanted: Collection[str]) -> bool:
        unwanted = all(tag.startswith(f"{REPOSITORY}:") and tag not in wanted for tag in image.tags)
        return unwanted and image.created < self.cutoff and bool(self._locks(image))

    def _locks(self, image: _Image) -> list[Path]:
        """A build leaves a lock in the cache for each of its layers, which tells this farm's from another's."""
        locks = (self.cache / "images" / f"{digest(tag, self.engine.identity)}.lock" for tag in image.tags)
        return [lock for lock in locks if lock.exists()]

    def _remove(self, image: _Image) -> bool:
        try:
            with ExitStack() as held:
                for lock in self._locks(image):
                    held.enter_context(exclusive(lock.with_suffix("")).acquire(blocking=False))
                for tag in image.tags:
                    self.engine.patient_api.remove_image(tag)
        except Timeout:
            return False
        except APIError as error:
            if isinstance(error, NotFound) or error.status_code == _CONFLICT:
                return False
            raise
        return True


def _tags(listed: list[str] | None) -> list[str]:
    return [tag for tag in listed or () if tag != "<none>:<none>"]


def _chain(image: _Image, images: Mapping[str, _Image]) -> Iterator[_Image]:
    yield image
    if parent := images.get(image.parent):
        yield from _chain(parent, images)
