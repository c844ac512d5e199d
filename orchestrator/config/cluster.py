"""What the tables of all clusters in farm.toml have in common."""

import re
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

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
    platform: Literal["linux-64", "linux-aarch64"] = "linux-64"
    cores: Positive = 4
    """The most that one job asks for."""
    driver: Driver | None = None
    compute_capability: Capability | None = None
    """This and `driver` hold for the models that don't give their own. Default: what the nodes tell."""
    labels: tuple[Line, ...] = ()
