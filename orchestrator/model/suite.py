"""A suite file: where tests come from, what they need installed, and how pytest is called."""

from pathlib import Path, PureWindowsPath
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from orchestrator.model.skips import Skips
from orchestrator.model.value import Value

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$", max_length=100)]
Count = Annotated[int, Field(ge=0, le=1024, strict=True)]
Seconds = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)]
Commit = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]
SystemPackage = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+:=~-]*$")]
Variables = dict[
    Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")],
    Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")],
]


class SourceTable(Value):
    path: Path | None = None
    """Absolute once the file is loaded."""
    git: str | None = None
    ref: str | None = None
    """`{version}` stands for the installed version of `package`."""
    package: str | None = None
    subdir: str = "."
    """pytest starts here, and test ids are relative to it."""
    releases: dict[str, Commit] = Field(default_factory=dict)
    """The commit of each version of `package`, for repositories that lack its tag."""
    release_notes: str | None = None
    """A file under `subdir` with `{version}` in its name. It dates a checkout that has no history."""
    support: Path | None = None
    """A folder of the suite's own, which the job finds at `{source}/.farm-support`."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.git is None):
            raise ValueError("give either path or git")
        if self.ref and "{version}" in self.ref and not self.package:
            raise ValueError("ref holds {version}, so name the package whose version that is")
        if PureWindowsPath(self.subdir).anchor or ".." in PureWindowsPath(self.subdir).parts:
            raise ValueError("subdir must be a folder inside the source")
        return self


class Install(Value):
    packages: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    """Dependency groups of the source's pyproject.toml."""
    conda: tuple[str, ...] = ()
    system: tuple[SystemPackage, ...] = ()
    setup: tuple[str, ...] = ()
    """Shell commands that run in the job before pytest."""


class Pytest(Value):
    args: tuple[str, ...] = ()
    workers: Count | None = None
    timeout: Seconds = 600
    job_timeout: Seconds = 4 * 3600
    pythonpath: tuple[str, ...] = ()
    """Folders relative to where pytest starts."""
    wrapper: tuple[str, ...] = ()


class LeaveOut(Value):
    path: str
    why: str


class Overlay(Value):
    """Additions to the suite's own settings."""

    env: Variables = Field(default_factory=dict)
    packages: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    wrapper: tuple[str, ...] = ()


class NoGpu(Overlay):
    """How a GPU suite runs under `--no-gpu`."""

    device: Literal["none", "simulator"] = "none"


class Suite(Value):
    name: Name
    description: str = ""
    gpus: Count = 1
    gpu_memory_mib: Annotated[int, Field(ge=0, strict=True)] = 0
    source: SourceTable | None = None
    install: Install = Install()
    pytest: Pytest = Pytest()
    env: Variables = Field(default_factory=dict)
    pass_env: tuple[str, ...] = ()
    """Variables that a job takes from the caller. Their values are never stored."""
    cuda_home: bool = False
    """Point `CUDA_HOME` at the toolkit in every mode, and not only in custom mode."""
    leave_out: tuple[LeaveOut, ...] = ()
    no_gpu: NoGpu | None = None
    cuda: dict[Literal["12", "13"], Overlay] = Field(default_factory=dict)
    variants: dict[Name, Overlay] = Field(default_factory=dict)
    skips: Skips = Skips()

    def overlaid(self, overlay: Overlay) -> "Suite":
        install = self.install.model_copy(update={"packages": self.install.packages + overlay.packages})
        pytest = self.pytest.model_copy(
            update={"args": self.pytest.args + overlay.args, "wrapper": overlay.wrapper or self.pytest.wrapper}
        )
        return self.model_copy(update={"install": install, "pytest": pytest, "env": self.env | overlay.env})
