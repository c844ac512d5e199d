"""The `[build]` table of farm.toml: what environments are built from."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, StrictBool, model_validator

from orchestrator.model.suite import spelt
from orchestrator.model.value import Value

Word = Annotated[str, spelt(r"\S+", "one word")]
CudaVersion = Annotated[str, spelt(r"1[23](\.\d+){0,2}", 'a CUDA version such as "13", "12.9" or "12.9.1"')]


class Toolkit(Value):
    """The user's own toolkit for system and custom mode."""

    image: Word | None = None
    runfile: Path | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.image is None) == (self.runfile is None):
            raise ValueError("give either image or runfile")
        return self


class Build(Value):
    base_image: Word | None = None
    index_url: Word | None = None
    conda_channel: Word | None = None
    ca_bundle: Path | None = None
    network: Word = "host"
    """Of the containers that install packages. The host's has its name service and reaches its loopback."""
    share_images: StrictBool = False
    """A host copies an image from another that has it, and so trusts that host."""
    toolkit: dict[CudaVersion, Toolkit] = Field(default_factory=dict)
