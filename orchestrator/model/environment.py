"""Where a suite runs: the axes of the matrix, and the name under which history is kept."""

import re
from collections.abc import Sequence
from enum import StrEnum

from orchestrator.model.facts import Facts
from orchestrator.model.value import Value


class Mode(StrEnum):
    WHEEL = "wheel"
    CONDA = "conda"
    SYSTEM = "system"
    CUSTOM = "custom"


CUDA_MAJORS = ("12", "13")
PLATFORMS = ("linux-64", "linux-aarch64", "win-64")
NO_DEVICE = "none"
SIMULATOR = "simulator"

_PLATFORM_OF = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "amd64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("linux", "arm64"): "linux-aarch64",
    ("windows", "amd64"): "win-64",
    ("windows", "x86_64"): "win-64",
}


class Environment(Value):
    """An axis is None where the farm didn't build the environment and the facts don't tell."""

    name: str
    mode: Mode | None = None
    cuda: str | None = None
    """As asked for: `13` or `13.0`."""
    platform: str | None = None
    python: str | None = None
    device: str | None = None
    variant: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """Those by which users' patterns may know it."""
        return (self.name,)

    @property
    def cuda_major(self) -> str | None:
        return self.cuda and self.cuda.partition(".")[0]

    @property
    def axes(self) -> tuple[str | None, ...]:
        cuda, python = self.cuda and f"cu{self.cuda}", self.python and f"py{self.python}"
        return self.mode, cuda, self.platform, python, self.device, self.variant

    def named_by_axes(self) -> "Environment":
        return self.model_copy(update={"name": "/".join(filter(None, self.axes))})


def platform_name(system: str, machine: str) -> str:
    return _PLATFORM_OF.get((system.lower(), machine.lower()), f"{system}-{machine}".lower())


def gpu_model(name: str) -> str:
    """`NVIDIA H100 80GB HBM3` becomes `H100-80GB-HBM3`."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", name.removeprefix("NVIDIA ")).strip("-")


def gpu_device(name: str, count: int) -> str:
    return f"{count}x{gpu_model(name)}"


def environment_from_facts(name: str, facts: Facts) -> Environment:
    gpus = facts.get("gpus")
    device: str | None
    if facts.get("simulator"):
        device = SIMULATOR
    elif gpus:
        device = gpu_device(gpus[0].get("name") or "gpu", len(gpus))
    else:
        device = None if gpus is None else NO_DEVICE
    return Environment(
        name=name,
        platform=platform_name(facts["os"], facts["arch"]) if "os" in facts and "arch" in facts else None,
        python=".".join(facts["python"].split(".")[:2]) if "python" in facts else None,
        device=device,
    )


def short_names(environments: Sequence[Environment]) -> dict[str, str]:
    """Names for display side by side: mode and CUDA, and of the other axes only those that vary."""
    built = [environment for environment in environments if environment.mode]
    varies = [len(set(values)) > 1 for values in zip(*(environment.axes for environment in built), strict=True)]
    names = {environment.name: environment.name for environment in environments}
    for environment in built:
        shown = (axis for index, axis in enumerate(environment.axes) if index < 2 or varies[index])
        names[environment.name] = "/".join(filter(None, shown))
    return names
