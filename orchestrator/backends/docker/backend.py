"""Runs jobs as containers on one Docker engine. Inputs and results travel through the engine, so it may be remote."""

import contextlib
import shutil
import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from docker.errors import APIError, NotFound
from docker.types import LogConfig

from orchestrator.backends.checks import Check, driver_check, failed, listed
from orchestrator.backends.docker.gpus import container_gpus, gpu_request
from orchestrator.backends.protocol import (
    ANY_DRIVER,
    CAPABILITIES,
    LOCAL_HOST,
    Attempt,
    Backend,
    GpuSurvey,
    ImageHost,
    Phase,
    Say,
    State,
    is_whole,
    state_after,
)
from orchestrator.config.hosts import HostTable
from orchestrator.config.settings import Config
from orchestrator.environments.images.bases import base_image, obtain, why_missing
from orchestrator.environments.images.client import DockerClient, Line, archive, in_blocks
from orchestrator.environments.images.layers import JOB_USER, image_tag, image_variables, prepare_image, push_image
from orchestrator.environments.images.pruning import ImagePruner
from orchestrator.environments.resolve.requirements import PAYLOAD_PACKAGES
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.model.environment import Mode, platform_name
from orchestrator.model.errors import BadInput, Diagnosis, HostLost, Unavailable
from orchestrator.model.hosts import Host
from orchestrator.model.job import JobSpec, Lock
from orchestrator.model.records import Pruned
from orchestrator.payload.order import CODE_FOLDER, ENTRY, SPARE_FOLDER

ATTEMPT_LABEL = "cuda-farm.attempt"

_FOLDER = "/job"
_GRACE_SECONDS = 10
_ALIVE = ("running", "paused", "restarting")
# What a base image may set for its own toolkit or Python. A bare name takes the variable away.
_NOT_FROM_THE_IMAGE = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME")


def hosts(config: Config) -> dict[str, Backend]:
    return {host.name: DockerBackend(config, host) for host in config.settings.host or [HostTable(name=LOCAL_HOST)]}


class DockerBackend(ImageHost):
    def __init__(self, config: Config, host: HostTable) -> None:
        self._config = config
        self._host = host
        self._engine = DockerClient(host.url)
        others = [it for it in config.settings.host if it.name != host.name and config.settings.build.share_images]
        self._peers = [DockerClient(it.url) for it in others]
        self._followers: dict[str, _Follower] = {}

    def survey(self) -> Host:
        return self._inspect()[0]

    def _inspect(self) -> tuple[Host, str | None, str | None]:
        """With why it has no base image and why no GPU, each with its fix apart, which `Host` doesn't keep."""
        with self._engine.doing("describe its host"):
            info = self._engine.hasty_api.info()
            if info["OSType"] != "linux":
                fix = "switch it to Linux, or use --backend native"
                raise HostLost(Diagnosis.of("the Docker engine runs Windows containers", fix))
            base = base_image(self._config)
            own = [toolkit.image for toolkit in self._config.settings.build.toolkit.values() if toolkit.image]
            missing = {image: why_missing(self._engine, image) for image in (base, *own)}
            usable = [image for image, reason in missing.items() if reason is None]
            gpus = self._gpus(usable[0]) if usable else GpuSurvey(no_gpu_reason=missing[base])
        from_own = (Mode.SYSTEM, Mode.CUSTOM) if set(usable) & set(own) else ()
        host = Host(
            name=self._host.name,
            backend="docker",
            platform=platform_name("linux", info["Architecture"]),
            cores=self._host.cores or info["NCPU"],
            memory_mib=info.get("MemTotal", 0) // 2**20 or None,
            missing_modes={mode: reason for mode in Mode if (reason := missing[base]) and mode not in from_own},
            **gpus.under(info["KernelVersion"])._asdict(),
        )
        return host, missing[base], gpus.no_gpu_reason

    def prepare(self, spec: JobSpec, lock: Lock | None, say: Say) -> Lock:
        if spec.interpreter:
            raise Unavailable("--python names an interpreter of this machine; use it with --backend native")
        with self._engine.doing("build the image", Unavailable):
            return prepare_image(spec, lock, self._config, self._engine, say, self._peers)

    def start(self, attempt: Attempt) -> None:
        with self._engine.doing("start the container"):
            (attempt.folder / "home").mkdir(exist_ok=True)
            attempt.journal.touch()
            self._create(attempt)
            try:
                entries = {_FOLDER.lstrip("/"): attempt.folder.resolve()}
                with archive(entries, attempt.folder.parent, JOB_USER, _needless(attempt)) as files:
                    self._engine.patient_api.put_archive(attempt.name, "/", in_blocks(files))
                self._followers[attempt.name] = _Follower(self._engine.attach(attempt.name), attempt)
                self._engine.api.start(attempt.name)
            except BaseException:
                with contextlib.suppress(HostLost):
                    self.remove(attempt.name)
                raise

    def poll(self, attempts: Sequence[Attempt]) -> dict[str, State]:
        with self._engine.doing("list containers"):
            phases = self._containers()
            return {attempt.name: self._state(attempt, phases.get(attempt.name)) for attempt in attempts}

    def stop(self, attempt: Attempt) -> None:
        with self._engine.doing("stop the container"):
            with contextlib.suppress(NotFound):
                self._engine.api.stop(attempt.name, timeout=_GRACE_SECONDS)
            self._finish_journal(attempt)

    def remove(self, name: str) -> None:
        if follower := self._followers.pop(name, None):
            follower.close()
        with self._engine.doing("remove the container"), contextlib.suppress(NotFound):
            try:
                self._engine.api.remove_container(name, v=True, force=True)
            except APIError as error:
                if "already in progress" not in str(error):
                    raise
                self._engine.api.wait(name, timeout=120, condition="removed")

    def names(self, prefix: str) -> list[str]:
        with self._engine.doing("list containers"):
            return sorted(name for name in self._containers() if name.startswith(prefix))

    def exec_command(self, attempt: Attempt) -> list[str]:
        """Docker's own client, because it handles the terminal."""
        if not shutil.which("docker"):
            raise BadInput("a shell in a container needs the docker command; install Docker's client")
        engine = ["-H", self._host.url] if self._host.url else []
        terminal = ["--tty"] if sys.stdin.isatty() and sys.stdout.isatty() else []
        return ["docker", *engine, "exec", "--interactive", *terminal, attempt.name, "python", ENTRY]

    def checks(self) -> list[Check]:
        where = f" on {self._host.name}" if self._config.settings.host else ""
        try:
            host, no_base, no_gpu = self._inspect()
        except Unavailable as error:
            return [failed(f"Docker{where}", error, "make `docker info` work, or use --backend native")]
        checks = [Check(f"Docker{where}", True, f"{host.platform} with {host.cores} cores")]
        if no_base:
            return [*checks, failed(f"base image{where}", no_base, "set FARM_BASE_IMAGE")]
        checks.append(Check(f"base image{where}", True, base_image(self._config)))
        if no_gpu:
            return [*checks, failed(f"GPU runtime{where}", no_gpu, "use --no-gpu")]
        checks.append(Check(f"GPU runtime{where}", True, f"containers get {listed(host.gpus)}"))
        return [*checks, driver_check(f"driver{where}", host.driver, host.gpus)] if where and host.driver else checks

    def push(self, repository: str, spec: JobSpec, say: Say) -> Lock:
        return push_image(repository, spec, None, self._config, say)

    def prune(self, in_use: Collection[Lock], before: float, *, dry_run: bool) -> Iterator[Pruned]:
        with self._engine.doing("remove an image"):
            yield from self._pruner(before, dry_run).images(set(map(image_tag, in_use)))

    def prune_package_cache(self, before: float, *, dry_run: bool) -> Iterator[Pruned]:
        with self._engine.doing("remove an image"):
            yield from self._pruner(before, dry_run).package_cache()

    def _pruner(self, before: float, dry_run: bool) -> ImagePruner:
        return ImagePruner(self._host.name, self._engine, self._config.home.cache, before, dry_run)

    def _gpus(self, image: str) -> GpuSurvey:
        try:
            obtain(self._engine, image, lambda _: None)
        except Unavailable as error:
            return GpuSurvey(no_gpu_reason=error.args[0])
        return container_gpus(self._engine, image)

    def _containers(self) -> dict[str, str]:
        listing = self._engine.api.containers(all=True, filters={"label": ATTEMPT_LABEL})
        return {container["Labels"][ATTEMPT_LABEL]: container["State"] for container in listing}

    def _create(self, attempt: Attempt) -> None:
        api = self._engine.api
        api.create_container(
            image_tag(attempt.lock),
            name=attempt.name,
            # One stream, so that the engine's log and the live output are the same bytes in the same order.
            entrypoint=["/bin/sh", "-c", f"exec python {_FOLDER}/{ENTRY} --lifeline 2>&1"],
            command=[],
            user=f"{JOB_USER}:{JOB_USER}",
            working_dir=_FOLDER,
            environment=_variables(attempt),
            labels={ATTEMPT_LABEL: attempt.name},
            stdin_open=True,
            use_config_proxy=False,
            healthcheck={"test": ["NONE"]},
            host_config=api.create_host_config(**_host_settings(attempt)),
        )

    def _state(self, attempt: Attempt, phase: str | None) -> State:
        follower = self._followers.get(attempt.name)
        if phase in _ALIVE:
            if not follower:
                self._copy_log(attempt)
            if not follower or follower.is_following:
                return State(Phase.RUNNING)
            # It is just ending, or the engine doesn't know that the link is gone and would let it run on unheard.
            self._engine.api.stop(attempt.name, timeout=_GRACE_SECONDS)
        self._finish_journal(attempt)
        try:
            state = self._engine.api.inspect_container(attempt.name)["State"]
        except NotFound:
            return state_after(None, attempt.journal)
        return State(Phase.RUNNING) if state["Running"] else _state_of_exited(state, attempt.journal)

    def _finish_journal(self, attempt: Attempt) -> None:
        """A cut stream ends like a whole one, but for its last record. The engine's log has the rest."""
        if follower := self._followers.get(attempt.name):
            follower.drain()
        if not is_whole(attempt.journal):
            self._copy_log(attempt)

    def _copy_log(self, attempt: Attempt) -> None:
        try:
            log = self._engine.api.logs(attempt.name)
        except APIError as error:
            # A container that is gone or being removed has none.
            if error.is_client_error():
                return
            raise
        if attempt.folder.is_dir():
            with attempt.journal.open("ab") as journal:
                journal.write(log[journal.tell() :])


class _Follower:
    """Appends a container's output to its journal, and holds the lifeline."""

    def __init__(self, line: Line, attempt: Attempt) -> None:
        self.is_following = True
        self._line = line
        self._thread = threading.Thread(target=self._copy, args=(attempt,), daemon=True)
        self._thread.start()

    def _copy(self, attempt: Attempt) -> None:
        try:
            with contextlib.suppress(OSError), attempt.journal.open("ab", buffering=0) as file:
                for chunk in self._line.output():
                    file.write(chunk)
        finally:
            self.is_following = False
            if attempt.on_end:
                attempt.on_end()

    def drain(self) -> None:
        self._thread.join(_GRACE_SECONDS)
        self.close()

    def close(self) -> None:
        self._line.close()
        self._thread.join(_GRACE_SECONDS)


def _state_of_exited(state: dict[str, Any], journal: Path) -> State:
    if state["Status"] == "created":
        return State(Phase.LOST, "its container was never started")
    if state["OOMKilled"]:
        return State(Phase.ENDED, f"{'' if state['ExitCode'] else 'a process was '}killed for using too much memory")
    # An engine that restarts gives 255 to the containers whose end it missed.
    return state_after(None if state["ExitCode"] == 255 else state["ExitCode"], journal)


def _needless(attempt: Attempt) -> list[str]:
    """Patterns for what the image makes no use of. That is most of the payload's files, and each takes time."""
    code, patterns = f"{_FOLDER.lstrip('/')}/{CODE_FOLDER}", []
    if attempt.lock.packages.keys() >= set(PAYLOAD_PACKAGES):
        patterns.append(f"{code}/{SPARE_FOLDER}")
    if Target.of(attempt.spec.environment).python != f"{sys.version_info.major}.{sys.version_info.minor}":
        patterns.append(f"{code}/*/__pycache__")
    return patterns


def _variables(attempt: Attempt) -> list[str]:
    variables = image_variables(Target.of(attempt.spec.environment), cuda_home=attempt.spec.suite.cuda_home)
    variables |= {"HOME": f"{_FOLDER}/home", "USER": "farm", **attempt.variables}
    # NVIDIA's images ask for every GPU, and get them where NVIDIA's runtime is the default.
    variables |= {"NVIDIA_VISIBLE_DEVICES": ",".join(attempt.gpus) or "void", **ANY_DRIVER}
    variables.pop("CUDA_VISIBLE_DEVICES", None)
    unset = [name for name in _NOT_FROM_THE_IMAGE if name not in variables]
    return [*unset, *(f"{name}={value}" for name, value in variables.items())]


def _host_settings(attempt: Attempt) -> dict[str, Any]:
    return {
        "init": True,
        "device_requests": [gpu_request(attempt.gpus)] if attempt.gpus else None,
        "cap_drop": ["ALL"],
        "cap_add": list(CAPABILITIES),
        "shm_size": "4g",
        "security_opt": ["no-new-privileges"],
        # Whatever the engine's default, the journal must be readable later and never rotated.
        "log_config": LogConfig(type="json-file", config={"max-size": "100g", "mode": "blocking"}),
    }
