"""The `[slurm]` table of farm.toml."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from orchestrator.config.build import CudaVersion
from orchestrator.config.cluster import ClusterGpu, ClusterTable, Line, Repository, shaped

# The farm finds, follows and ends its jobs through these.
_RESERVED = ("job-name", "chdir", "output", "error", "export", "export-file", "array", "wrap", "wait", "clusters")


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
    container: Literal["apptainer", "pyxis"] | None = None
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
