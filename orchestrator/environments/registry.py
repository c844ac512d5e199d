"""Brings images to a cluster through the team's registry."""

from collections.abc import Callable

from orchestrator.config.settings import Config
from orchestrator.environments.cache import digest, exclusive
from orchestrator.environments.engine import Engine
from orchestrator.environments.images import image_tag, prepare_image, resolve_without_engine
from orchestrator.environments.recipes import Target, recipes_digest
from orchestrator.environments.redaction import complaint
from orchestrator.environments.resolve import check_frozen
from orchestrator.model.errors import HostLost, Unavailable
from orchestrator.model.job import JobSpec
from orchestrator.model.lock import Lock

Say = Callable[[str], None]


def image_reference(repository: str, spec: JobSpec, lock: Lock) -> str:
    """The tag leaves out what only an engine can tell, so that a machine without one arrives at the same."""
    parts = lock.model_dump(exclude={"key", "source", "notes", "base_image_id", "runfile"})
    return f"{repository}:{digest(Target.of(spec.environment), recipes_digest(), parts)}"


def push_image(repository: str, spec: JobSpec, lock: Lock | None, config: Config, say: Say) -> Lock:
    """Builds on the first host of farm.toml, or else on this machine. Raises `HostLost` where that has no engine."""
    hosts = config.settings.host
    engine = Engine(hosts[0].url if hosts else None)
    with engine.doing("build the image", Unavailable):
        lock = prepare_image(spec, lock, config, engine, say)
    reference = image_reference(repository, spec, lock)
    with exclusive(config.home.cache / "images" / digest(reference)), engine.doing("push the image", Unavailable):
        say(f"pushing {reference}")
        engine.api.tag(image_tag(lock), repository, reference.rpartition(":")[2])
        try:
            events = list(engine.patient_api.push(reference, stream=True, decode=True))
        finally:
            # A second name would keep the image from being pruned.
            engine.api.remove_image(reference)
    if failures := [event["error"] for event in events if "error" in event]:
        raise Unavailable(f"can't push {reference}: {complaint(failures[0])}")
    return lock


def provide_image(repository: str, spec: JobSpec, lock: Lock | None, config: Config, say: Say) -> Lock:
    """Pushes the image where an engine can build it, and otherwise counts on an earlier `farm build --push`."""
    try:
        return push_image(repository, spec, lock, config, say)
    except HostLost as error:
        lock = lock or resolve_without_engine(spec, config, say)
        check_frozen(lock)
        note = f"counted on `farm build --push` for {image_reference(repository, spec, lock)}, since {error}"
        say(note)
        return lock.model_copy(update={"notes": (*lock.notes, note)})
