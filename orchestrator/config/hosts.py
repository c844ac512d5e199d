"""Where jobs can run: the `[[host]]`, `[slurm]` and `[kubernetes]` tables of farm.toml."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StringConstraints, model_validator

from orchestrator.config.build import CudaVersion
from orchestrator.config.choices import Labels
from orchestrator.model.suite import Name, Seconds
from orchestrator.model.value import ANY_CASE, Value, respelt

_FORM = "write it like ssh://user@host:22 or unix:///var/run/docker.sock"
Positive = Annotated[int, Field(ge=1, le=1024, strict=True)]
# The farm finds, follows and ends its jobs through these.
_RESERVED = ("job-name", "chdir", "output", "error", "export", "export-file", "array", "wrap", "wait", "clusters")


def _engine_url(url: str) -> str:
    """No message quotes it, since it may hold a password."""
    try:
        parts = urlsplit(url)
        is_whole = parts.path.strip("/") if parts.scheme in ("unix", "npipe") else parts.hostname and parts.port != 0
    except ValueError:
        raise ValueError(f"has a bad host or port; {_FORM}") from None
    if parts.scheme not in ("ssh", "unix", "npipe", "tcp") or not is_whole or not url.isprintable():
        raise ValueError(f"isn't the address of a Docker engine; {_FORM}")
    if parts.password:
        raise ValueError("holds a password, which ssh won't take; use a key")
    return url


class HostTable(Value):
    name: Name
    url: Annotated[str, AfterValidator(_engine_url)] | None = None
    """A Docker engine: `ssh://user@host` or `unix:///path`. Default: the one that the `docker` command uses."""
    cores: Annotated[int, Field(gt=0, strict=True)] | None = None
    labels: Labels = ()
    share: StrictBool = True
    """False gives each job its GPUs and cores to itself, whatever its suite allows."""


def shaped(pattern: str, form: str) -> Callable[[str], str]:
    """A check whose message shows `form` and not the pattern."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"give {form}, not {text!r:.80}")
        return text

    return check


Line = Annotated[str, AfterValidator(shaped(r"[^\x00-\x1f]+", "one line of text"))]
Repository = Annotated[
    str,
    AfterValidator(shaped(r"[\w.-]+(:\d+)?(/[a-z0-9][a-z0-9_.-]*)+", 'a repository like "registry.example.com/farm"')),
]
# Users write both as numbers, too.
Driver = Annotated[
    str,
    BeforeValidator(str),
    AfterValidator(shaped(r"[1-9]\d{2,3}(\.\d+){0,2}", 'a driver such as "580" or "580.65.06"')),
]
Capability = Annotated[
    str, BeforeValidator(str), AfterValidator(shaped(r"[1-9]\d?\.\d", 'a compute capability such as "9.0"'))
]


class ClusterGpu(Value):
    """A GPU model that jobs may ask for."""

    name: Line
    """Part of the environment's name, and what `--gpu` matches."""
    count: Positive = 8
    """The most that one job may ask for."""
    memory_mib: Annotated[int, Field(ge=0, strict=True)] = 0
    driver: Driver | None = None
    compute_capability: Capability | None = None
    exclusive: StrictBool = False
    """Its GPUs are in exclusive-process mode."""


class ClusterTable(Value):
    platform: Annotated[Literal["linux-64", "linux-aarch64"], ANY_CASE] = "linux-64"
    cores: Positive = 4
    """The most that one job asks for."""
    driver: Driver | None = None
    compute_capability: Capability | None = None
    """This and `driver` hold for the models that don't give their own. Default: what the nodes tell."""
    labels: tuple[Line, ...] = ()


def _option(text: str) -> str:
    if not (match := re.fullmatch(r"--([\w-]+)(=.*)?", text)):
        raise ValueError(f'{text!r:.80} isn\'t a long option; write it like "--qos=high"')
    if match[1] in _RESERVED:
        raise ValueError(f"the farm's jobs can't have --{match[1]}; take it out")
    return text


Time = Annotated[str, AfterValidator(shaped(r"(\d+-)?\d+(:\d+){0,2}", 'a time such as "2:30:00" or "1-12"'))]
Size = Annotated[str, AfterValidator(shaped(r"\d+[KMGT]?", 'a size such as "32G"'))]
Commands = tuple[Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")], ...]


class SlurmGpu(ClusterGpu):
    type: Line | None = None
    """As in `--gres=gpu:<type>:1`."""
    partition: Line | None = None
    constraint: Line | None = None


class SlurmTable(ClusterTable):
    folder: Path
    """On a file system that the nodes share with this machine."""
    partition: Line | None = None
    account: Line | None = None
    constraint: Line | None = None
    time_limit: Time | None = None
    memory: Size | None = None
    options: tuple[Annotated[Line, AfterValidator(_option)], ...] = ()
    gpu: tuple[SlurmGpu, ...] = ()
    """Default: those that sinfo lists for the partition."""
    setup: Commands = ()
    toolkit: dict[CudaVersion, Commands] = Field(default_factory=dict)
    """The commands that make the site's toolkit known to the loader, for system mode."""
    container: Annotated[Literal["apptainer", "pyxis"] | None, ANY_CASE] = None
    registry: Repository | None = None
    poll_seconds: Annotated[float, Field(gt=0, le=3600, strict=True)] = 10

    def option(self, name: str) -> str | None:
        """Its value in `options`, where the last wins."""
        return next((it.partition("=")[2] for it in reversed(self.options) if it.startswith(f"--{name}=")), None)

    @model_validator(mode="after")
    def _images_have_a_way_in(self) -> Self:
        if bool(self.container) != bool(self.registry):
            raise ValueError("give both container and registry, or neither")
        return self


Quantity = Annotated[str, AfterValidator(shaped(r"\d+(\.\d+)?[MGT]i?", 'a size such as "32Gi"'))]
ObjectName = Annotated[str, AfterValidator(shaped(r"[a-z0-9][a-z0-9.-]*", "a name in lower case, without spaces"))]


Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
_EFFECTS = {effect.lower(): effect for effect in get_args(Effect)}


class Toleration(Value):
    key: Line | None = None
    operator: Annotated[Literal["Equal", "Exists"], respelt(str.capitalize)] = "Equal"
    value: str | None = None
    effect: Annotated[Effect | None, respelt(lambda word: _EFFECTS.get(word.lower(), word))] = None


class KubernetesGpu(ClusterGpu):
    resource: Line = "nvidia.com/gpu"
    node_selector: dict[Line, str] = Field(default_factory=dict)


class KubernetesTable(ClusterTable):
    registry: Repository
    kubeconfig: Path | None = None
    context: Line | None = None
    namespace: ObjectName | None = None
    """Default: that of the context, or of the pod in which the farm runs."""
    pull_secrets: tuple[ObjectName, ...] = ()
    runtime_class: ObjectName | None = None
    node_selector: dict[Line, str] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    gpu: tuple[KubernetesGpu, ...] = Field(default_factory=lambda: (KubernetesGpu(name="gpu"),))
    memory: Quantity | None = None
    user: Annotated[int, Field(ge=1, strict=True)] = 10001
    capabilities: tuple[Annotated[Literal["SYS_NICE", "SYS_PTRACE"], respelt(str.upper)], ...] | None = None
    """For pods with a GPU. Default: both, unless the namespace objects."""
    deadline_seconds: Annotated[int, Field(ge=1, strict=True)] | None = None
    """From a pod's arrival on its node. Default: the suite's `job_timeout`, and time to pull the image."""
    pending_seconds: Seconds = 4 * 3600
    """How long a job may wait for a node."""
