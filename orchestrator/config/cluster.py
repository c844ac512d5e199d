"""What the tables of all clusters in farm.toml have in common."""

import re
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from orchestrator.model.value import Value

Positive = Annotated[int, Field(ge=1, le=1024, strict=True)]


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


class ClusterGpu(Value):
    """A GPU model that jobs may ask for."""

    name: Line
    """Part of the environment's name, and what `--gpu` matches."""
    count: Positive = 8
    """The most that one job may ask for."""
    memory_mib: Annotated[int, Field(ge=0, strict=True)] = 0


class ClusterTable(Value):
    platform: Literal["linux-64", "linux-aarch64"] = "linux-64"
    cores: Positive = 4
    """The most that one job asks for."""
