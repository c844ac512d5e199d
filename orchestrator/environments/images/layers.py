"""Turns a lock into an image, as layers that other locks share, and brings it to a cluster through a registry."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from orchestrator.config.settings import Config
from orchestrator.environments.cache import digest, exclusive, file_digest, write_whole
from orchestrator.environments.images import contents
from orchestrator.environments.images.bases import base_image, obtain, own_toolkit, runfile_of
from orchestrator.environments.images.builder import REPOSITORY, ImageBuilder
from orchestrator.environments.images.client import DockerClient
from orchestrator.environments.indexes import Indexes
from orchestrator.environments.resolve.locks import Resolver, check_frozen, keyed, renewed
from orchestrator.environments.toolkit.layout import IMAGE_PREFIX, Layout
from orchestrator.environments.toolkit.recipes import Target, recipes_digest
from orchestrator.environments.tools import complaint
from orchestrator.model.environment import Mode
from orchestrator.model.errors import HostLost, Unavailable
from orchestrator.model.job import JobSpec, Lock

JOB_USER = 10001
_IMAGE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
Say = Callable[[str], None]


def image_tag(lock: Lock) -> str:
    return f"{REPOSITORY}:{lock.key}"


def image_variables(target: Target, *, cuda_home: bool) -> dict[str, str]:
    return Layout(target, IMAGE_PREFIX).variables({"PATH": _IMAGE_PATH, "LANG": "C.UTF-8"}, cuda_home=cuda_home)


def prepare_image(
    spec: JobSpec, lock: Lock | None, config: Config, engine: DockerClient, say: Say, peers: Sequence[DockerClient] = ()
) -> Lock:
    """Afterwards the engine holds `image_tag` of the lock that is returned. `peers` may have it to copy."""
    target, indexes = Target.of(spec.environment), Indexes.of(config)
    lock = renewed(lock, target) if lock else _resolve(spec, target, config, engine, indexes, say)
    check_frozen(lock)
    if engine.find_image(image_tag(lock)):
        return lock
    if not peers:
        return _build(lock, target, config, engine, say)
    # One host at a time, so that the others find the image built.
    with exclusive(indexes.cache / "images" / digest(image_tag(lock))):
        if engine.find_image(image_tag(lock)) or any(_copy(lock, it, engine, indexes.cache, say) for it in peers):
            return lock
        return _build(lock, target, config, engine, say)


def _copy(lock: Lock, peer: DockerClient, engine: DockerClient, cache: Path, say: Say) -> bool:
    """False where the peer lacks the image or the copy fails, since the host can still build it."""
    tag = image_tag(lock)
    try:
        with peer.doing("copy the image"):
            if not peer.find_image(tag):
                return False
            say("copying the image from another host")
            # As a build's does, this lock tells pruning that the image is this farm's.
            with exclusive(cache / "images" / digest(tag, engine.identity)), engine.doing("copy the image"):
                image = peer.patient_api.get_image(tag)
                events = list(engine.patient_api.load_image(image))  # type: ignore[no-untyped-call]
    except Unavailable as error:
        say(f"not copying the image: {error}")
        return False
    for event in events:
        if "error" in event:
            say(f"not copying the image: {complaint(event['error'])}")
    return engine.find_image(tag) is not None


def _build(lock: Lock, target: Target, config: Config, engine: DockerClient, say: Say) -> Lock:
    lock = _on_this_host(lock, target, engine, say)
    builder = ImageBuilder(engine, Indexes.of(config), config.settings.build.network, say)
    top = _environment_image(builder, _toolkit_image(builder, lock, target, config), lock, target)
    engine.api.tag(top, REPOSITORY, lock.key)
    return lock


def resolve_without_engine(spec: JobSpec, config: Config, say: Callable[[str], None]) -> Lock:
    """The lock of an image, short of the exact bytes of its base image and runfile."""
    target = Target.of(spec.environment)
    toolkit = own_toolkit(config, target)
    lock = Resolver(spec, target, Indexes.of(config), config.home, say).lock(own_toolkit=toolkit is not None)
    additions = {
        "base_image": (toolkit and toolkit.image) or base_image(config),
        "system": tuple(sorted({*spec.suite.install.system, *contents.compilers_for(lock)})),
    }
    return keyed(lock.model_copy(update=additions), target)


def _resolve(
    spec: JobSpec, target: Target, config: Config, engine: DockerClient, indexes: Indexes, say: Callable[[str], None]
) -> Lock:
    runfile = runfile_of(config, target)
    lock = resolve_without_engine(spec, config, say)
    additions = {
        "base_image_id": obtain(engine, str(lock.base_image), say),
        "runfile": runfile and _runfile_digest(runfile, indexes.cache),
    }
    return keyed(lock.model_copy(update=additions), target)


def _on_this_host(lock: Lock, target: Target, engine: DockerClient, say: Callable[[str], None]) -> Lock:
    """Another host, or this one later, may hold other bytes under the base image's name. The lock then says so."""
    if lock.base_image_id and engine.find_image(lock.base_image_id):
        return lock
    if not lock.base_image:
        raise Unavailable("this lock wasn't made for a container; start a new run")
    note = f"rebuilt on another copy of {lock.base_image}, since the host lacks the first"
    update = {"base_image_id": obtain(engine, lock.base_image, say), "notes": (*lock.notes, note)}
    return lock if update["base_image_id"] == lock.base_image_id else keyed(lock.model_copy(update=update), target)


def _runfile_digest(runfile: Path, cache: Path) -> str:
    """Remembered, since the file has several gigabytes. Its change time can't be set back."""
    status = runfile.stat()
    record = cache / "resolutions" / digest(runfile, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    with exclusive(record):
        if not record.exists():
            write_whole(record, file_digest(runfile))
        return record.read_text(encoding="utf-8")


def _toolkit_image(builder: ImageBuilder, lock: Lock, target: Target, config: Config) -> str:
    indexes = builder.indexes
    image = builder.build(
        "base", str(lock.base_image_id), contents.UV_PIN, partial(contents.fill_base, target, indexes)
    )
    if target.mode != Mode.CONDA:
        image = builder.build("python", image, lock.conda, partial(contents.fill_python, lock, target, indexes))
    if target.mode == Mode.NONE:
        return image
    if lock.runfile:
        runfile = runfile_of(config, target)
        if not runfile or _runfile_digest(runfile, indexes.cache) != lock.runfile:
            raise Unavailable("this lock was made from another runfile; restore it, or start a new run")
        image = builder.run(contents.runfile_step(runfile), image, lock.runfile)
    arguments = {"CUDA_MAJOR": target.cuda_major} | ({"PYTHON": target.python} if target.mode == Mode.WHEEL else {})
    fill = partial(contents.fill_toolkit, lock, target, indexes)
    return builder.build(target.mode.value, image, contents.toolkit_pins(lock, target.mode), fill, **arguments)


def _environment_image(builder: ImageBuilder, image: str, lock: Lock, target: Target) -> str:
    layout = Layout(target, IMAGE_PREFIX)
    if lock.system:
        image = builder.run(contents.system_step(lock.system), image)
    image = builder.run(contents.published_step(lock, layout), image)
    if lock.local:
        image = builder.run(contents.local_step(lock, layout, image_variables(target, cuda_home=True)), image, lock.key)
    return image


def image_reference(repository: str, spec: JobSpec, lock: Lock) -> str:
    """The tag leaves out what only an engine can tell, so that a machine without one arrives at the same."""
    parts = lock.model_dump(exclude={"key", "source", "notes", "base_image_id", "runfile"})
    return f"{repository}:{digest(Target.of(spec.environment), recipes_digest(), parts)}"


def push_image(repository: str, spec: JobSpec, lock: Lock | None, config: Config, say: Say) -> Lock:
    """Builds on the first host of farm.toml, or else on this machine. Raises `HostLost` where that has no engine."""
    hosts = config.settings.host
    engine = DockerClient(hosts[0].url if hosts else None)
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
