"""One suite in one environment: its spec, and the lock that it resolved to."""

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field, JsonValue, model_validator

from orchestrator.model.environment import ANY_GPU, Environment
from orchestrator.model.suite import Suite
from orchestrator.model.value import Value
from pytest_cuda_farm.source import git

COMMIT_LENGTH = git.COMMIT_LENGTH


class Checkout(Value):
    """What git shows of a local source that its files don't. Paths are as in test ids."""

    commits: tuple[str, ...] = ()
    """The latest of its history, shortened."""
    touched: tuple[str, ...] | None = None
    """The files that it has changed since it left the default branch, where that is known."""
    withheld: tuple[str, ...] = ()
    """Tracked and not deleted, yet not there: empty submodules, what a sparse checkout omits, and dangling links."""
    root: Path | None = None
    """The user's folder, of which the source is a copy."""
    dirty: bool = False
    repository: str | None = None
    folder: str | None = None
    """These three are as in an `Origin`."""


class Source(Value):
    """A frozen copy of a suite's tests in the farm's cache."""

    folder: Path
    """The root of the checkout. The suite's `subdir` lies under it, even where the checkout has moved that folder."""
    digest: str
    """Of the content."""
    revision: str | None = None
    """The git commit, where there is one."""
    release: str | None = None
    """The newest release of the suite's package that the checkout holds."""
    checkout: Checkout | None = Field(default=None, exclude_if=lambda checkout: checkout is None)


class Lock(Value):
    key: str
    """A digest of all that the environment is built from: its cache key."""
    packages: dict[str, str] = Field(default_factory=dict)
    toolkit_wheels: dict[str, str] = Field(default_factory=dict)
    """The toolkit of wheel mode, which suites share."""
    local: dict[str, Path] = Field(default_factory=dict)
    """Frozen wheels and source folders, installed in place of the published packages of these names."""
    extras: dict[str, tuple[str, ...]] = Field(default_factory=dict, exclude_if=lambda extras: not extras)
    """Of local packages, where only their build can tell what these need."""
    conda: dict[str, str] = Field(default_factory=dict)
    """`version=build` by name: Python, and in conda mode the toolkit."""
    toolkit_tree: dict[str, str] = Field(default_factory=dict)
    """The conda packages from which a system or custom toolkit is laid out."""
    runfile: str | None = None
    """The digest of the installer from which a system or custom toolkit comes."""
    system: tuple[str, ...] = ()
    base_image: str | None = None
    base_image_id: str | None = None
    source: Source | None = None
    notes: tuple[str, ...] = ()
    """Choices made on the user's behalf, shown with the job."""


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"
    NOT_RUN = "not-run"
    CANCELLED = "cancelled"


ACTIVE = frozenset({Status.QUEUED, Status.RUNNING})


class Asked(Value):
    """What else it takes to ask for the job again. Paths are absolute."""

    suite: str
    """A built-in suite's name, or the suite's file."""
    config: str | None = None
    source: str | None = None
    env: str | None = None


class Invocation(NamedTuple):
    """How a job's tests are run again."""

    command: tuple[str, ...] = ()
    """A `farm run`, up to its packages. Empty where the farm doesn't know the suite's file."""
    packages: Mapping[str, str | None] = {}
    """What the user added, each with the package's name where that is known."""
    pins: tuple[str, ...] = ()
    """Those of them that name the environment."""
    arguments: tuple[str, ...] = ()
    interpreter: str | None = None
    in_source: frozenset[str] = frozenset()
    """The packages that are built from the tests' own source, so that no pin changes them."""


class JobSpec(Value):
    suite: Suite
    """With the overlays for this CUDA major, device and variant applied."""
    environment: Environment
    backend: str
    hosts: tuple[str, ...] = ()
    """The hosts that may take it; empty for any."""
    gpus: int = 0
    gpu_model: str | None = None
    """The model in the environment's device. None where any will do and no host had one to offer."""
    driver: str | None = None
    """As asked for, such as `latest`. The environment has the one that placement chose."""
    interpreter: Path | None = None
    """`--python`: used as it is."""
    source: Source | None = None
    """A local folder as it was when the run began. None where tests come from git or ship in a package."""
    with_packages: tuple[str, ...] = ()
    without_packages: tuple[str, ...] = ()
    pytest_args: tuple[str, ...] = ()
    refresh: bool = False
    """Resolve packages afresh."""
    cold: bool = Field(default=False, exclude_if=lambda cold: not cold)
    """Start with empty kernel caches."""
    only: tuple[str, ...] | None = None
    """Test ids to which a scratch job is confined."""
    instruments: dict[str, JsonValue] = Field(default_factory=dict)
    """Payload modules that a scratch job loads into pytest, with their settings."""
    unset: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    """Variables of the caller that a scratch job goes without."""
    asked: Asked | None = Field(default=None, exclude_if=lambda asked: asked is None)

    @property
    def shards(self) -> int:
        """An investigation of some tests isn't worth splitting."""
        return self.suite.pytest.shards if self.only is None and not self.instruments else 1

    @model_validator(mode="before")
    @classmethod
    def _upgrade_stored(cls, spec: Any) -> Any:
        """The first release stored the GPU model only as part of the device's name, such as `2xH100`."""
        if not isinstance(spec, dict) or "gpu_model" in spec or not isinstance(spec.get("environment"), dict):
            return spec
        count, _, model = str(spec["environment"].get("device")).partition("x")
        return spec | {"gpu_model": model if count.isdigit() and model != ANY_GPU else None}
