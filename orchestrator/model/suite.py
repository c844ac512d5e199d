"""A suite file: where tests come from, what they need installed, and how pytest is called."""

import re
from pathlib import Path, PureWindowsPath
from typing import Annotated, Literal, Self

from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, Field, StrictBool, model_validator

from orchestrator.model.environment import Mode
from orchestrator.model.expectations import KnownFailure, Skips
from orchestrator.model.value import ANY_CASE, Value


def spelt(pattern: str, rule: str) -> AfterValidator:
    """`rule` says the pattern in words, and completes "should be …"."""

    def check(text: object) -> object:
        if not re.fullmatch(pattern, str(text)):
            raise ValueError(f"should be {rule}, not {str(text)!r:.80}")
        return text

    return AfterValidator(check)


def _check_versions(text: str) -> str:
    try:
        SpecifierSet(text)
    except ValueError as error:
        raise ValueError(f'should be a range of versions, such as "<2.1", not {text!r:.80}') from error
    return text


MAJOR_PLACEHOLDER = "{major}"
_NO_NUL = spelt(r"[^\x00]*", "text without a NUL")

Name = Annotated[str, spelt(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", "1 to 100 ASCII letters, digits, _, . or -")]
Words = tuple[Annotated[str, _NO_NUL], ...]
Count = Annotated[int, Field(ge=0, le=1024, strict=True)]
MAX_SHARDS = 64
Shards = Annotated[int, Field(ge=1, le=MAX_SHARDS, strict=True)]
Seconds = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)]
Commit = Annotated[str, spelt(r"[0-9a-f]{40}", "a full commit of 40 hex digits")]
SystemPackage = Annotated[str, spelt(r"[A-Za-z0-9][A-Za-z0-9_.+:=~-]*", "the name of one package")]
Variable = Annotated[str, spelt(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name of letters, digits and _")]
Variables = dict[Variable, Annotated[str, _NO_NUL]]
Folder = Annotated[Path, _NO_NUL]


class SourceTable(Value):
    path: Folder | None = None
    """Absolute once the file is loaded."""
    git: str | None = None
    ref: str | None = None
    """`{version}` stands for the installed version of `package`."""
    package: str | None = None
    subdir: str = "."
    """pytest starts here, and test ids are relative to it. `{major}` stands for the job's CUDA major."""
    find_package: bool = False
    """Whichever folder holds `package` for the job's CUDA major takes the place of `subdir`."""
    releases: dict[str, Commit] = Field(default_factory=dict)
    """The commit of each version of `package`, for repositories that lack its tag."""
    release_notes: str | None = None
    """A file under `subdir` with `{version}` in its name. It dates a checkout that has no history."""
    support: Folder | None = None
    """A folder of the suite's own, which the job finds at `{source}/.farm-support`."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if bool(self.path) == bool(self.git):
            raise ValueError("give either path or git")
        if self.path and self.ref:
            raise ValueError("ref goes with git, and a path is taken as it is; drop ref, or give git for path")
        if self.ref and "{version}" in self.ref and not self.package:
            raise ValueError("ref holds {version}, so name the package whose version that is")
        if self.find_package and not (self.git and self.package and PureWindowsPath(self.subdir).parts):
            raise ValueError("find_package needs git, package, and the subdir at which the job finds the package")
        if PureWindowsPath(self.subdir).anchor or ".." in PureWindowsPath(self.subdir).parts:
            raise ValueError("subdir must be a folder inside the source")
        return self

    def for_major(self, major: str) -> Self:
        return self.model_copy(update={"subdir": self.subdir.replace(MAJOR_PLACEHOLDER, major)})


class Install(Value):
    packages: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    """Dependency groups or extras of the source's pyproject.toml."""
    requirements: tuple[str, ...] = Field(default=(), exclude_if=lambda files: not files)
    """Requirement files of the source, relative to where pytest starts."""
    build_imports: bool = False
    """Also the build requirements of that file which the tests import."""
    releases: dict[Annotated[str, AfterValidator(_check_versions)], tuple[str, ...]] = Field(default_factory=dict)
    """Requirements that the tests of some releases have but don't declare, by a range of versions."""
    conda: tuple[str, ...] = ()
    system: tuple[SystemPackage, ...] = ()
    setup: tuple[str, ...] = ()
    """Shell commands that run in the job before pytest."""


class Pytest(Value):
    args: Words = ()
    workers: Count | None = None
    timeout: Seconds = 600
    job_timeout: Seconds = 4 * 3600
    pythonpath: tuple[str, ...] = ()
    """Folders relative to where pytest starts."""
    wrapper: Words = ()
    split_collection: bool = False
    """Each worker imports only some of the test files, so no test may rely on another file's having been imported."""
    independent: tuple[str, ...] = ()
    """Ids of the classes, files and folders whose tests needn't stay together under --dist loadscope or loadfile."""
    lazy_gc: StrictBool = False
    shards: Shards = Field(default=1, exclude_if=lambda count: count == 1)
    """Into how many parts the tests are split, each with GPUs of its own."""


class LeaveOut(Value):
    path: str
    """May be a pattern with `*` and `**`."""
    why: str

    @property
    def title(self) -> str:
        name = self.path.removeprefix("{source}/**/")
        return name if name == self.path else f"{name} in any folder"


class Overlay(Value):
    """Additions to the suite's own settings."""

    env: Variables = Field(default_factory=dict)
    packages: tuple[str, ...] = ()
    args: Words = ()
    wrapper: Words = ()
    workers: Count | None = None
    timeout: Seconds | None = None
    job_timeout: Seconds | None = None
    shards: Shards | None = Field(default=None, exclude_if=lambda count: count is None)


class NoGpu(Overlay):
    """How a GPU suite runs under `--no-gpu`."""

    device: Annotated[Literal["none", "simulator"], ANY_CASE] = "none"


class Suite(Value):
    name: Name
    description: str = ""
    mode: Annotated[Mode | None, ANY_CASE] = Field(default=None, exclude_if=lambda mode: mode is None)
    """Outranks farm.toml's default, and gives way to `--mode`."""
    gpus: Count = 1
    gpu_memory_mib: Annotated[int, Field(ge=0, strict=True)] = 0
    share: StrictBool = Field(default=False, exclude_if=lambda share: not share)
    """Its jobs may run beside one of another suite that allows this too, on the same GPUs and cores."""
    kernel_caches: StrictBool = Field(default=True, exclude_if=lambda carried: carried)
    """Whether its jobs get and leave them."""
    source: SourceTable | None = None
    install: Install = Install()
    pytest: Pytest = Pytest()
    env: Variables = Field(default_factory=dict)
    pass_env: tuple[Variable, ...] = ()
    """Variables that a job takes from the caller. Their values are masked in what it reports."""
    cuda_home: bool = False
    """Point `CUDA_HOME` at the toolkit in every mode, and not only in custom mode."""
    leave_out: tuple[LeaveOut, ...] = ()
    no_gpu: NoGpu | None = None
    cuda: dict[Literal["12", "13"], Overlay] = Field(default_factory=dict)
    variants: dict[Name, Overlay] = Field(default_factory=dict)
    skips: Skips = Skips()
    known_failure: tuple[KnownFailure, ...] = ()

    def overlaid(self, overlay: Overlay) -> "Suite":
        install = self.install.model_copy(update={"packages": self.install.packages + overlay.packages})
        replacing = {"wrapper", "workers", "timeout", "job_timeout", "shards"}
        replaced = overlay.model_dump(include=replacing, exclude_defaults=True)
        pytest = self.pytest.model_copy(update=replaced | {"args": self.pytest.args + overlay.args})
        return self.model_copy(update={"install": install, "pytest": pytest, "env": self.env | overlay.env})
