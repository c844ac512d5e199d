"""Where a suite runs: the axes of the matrix, and the name under which history is kept."""

import hashlib
import json
import re
from collections.abc import Sequence
from enum import StrEnum
from itertools import compress
from typing import NamedTuple

from orchestrator.model.facts import Facts
from orchestrator.model.value import Value


class Mode(StrEnum):
    WHEEL = "wheel"
    CONDA = "conda"
    SYSTEM = "system"
    CUSTOM = "custom"
    NONE = "none"
    """No toolkit, and so no CUDA version."""


TOOLKIT_MODES = tuple(mode for mode in Mode if mode is not Mode.NONE)
CUDA_MAJORS = ("12", "13")
PLATFORMS = ("linux-64", "linux-aarch64", "win-64")
DEFAULT_PYTHON = "3.12"
NO_DEVICE = "none"
ANY_GPU = "gpu"
SIMULATOR = "simulator"
LATEST, EARLIEST, EVERY_DRIVER = "latest", "earliest", "all"
MAX_EXTRAS_LENGTH = 80

_PLATFORM_OF = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "amd64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("linux", "arm64"): "linux-aarch64",
    ("windows", "amd64"): "win-64",
    ("windows", "x86_64"): "win-64",
}


class Axes(NamedTuple):
    """The parts of a built environment's name, in order."""

    mode: str | None
    cuda: str | None
    platform: str | None
    python: str | None
    device: str | None
    driver: str | None
    variant: str | None
    extras: str | None


class Environment(Value):
    """An axis is None where the farm didn't build the environment and the facts don't tell."""

    name: str
    mode: Mode | None = None
    cuda: str | None = None
    """As asked for: `13`, `13.0` or `13.0.2`."""
    platform: str | None = None
    python: str | None = None
    device: str | None = None
    driver: str | None = None
    """A branch such as `580`, or the version that was asked for. None without a GPU, or where no host tells."""
    variant: str | None = None
    host_labels: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    """Each as `NAME=VALUE`."""
    pins: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The names that users' patterns are matched against."""
        return tuple(dict.fromkeys([self.name, self.family]))

    @property
    def family(self) -> str:
        """Its name without the driver, which it shares with the environments that differ in nothing else."""
        return self.on_any_driver().name

    @property
    def cuda_major(self) -> str | None:
        return self.cuda and self.cuda.partition(".")[0]

    @property
    def axes(self) -> Axes:
        cuda, python = self.cuda and f"cu{self.cuda}", self.python and f"py{self.python}"
        driver = self.driver and f"driver:{self.driver}"
        return Axes(self.mode, cuda, self.platform, python, self.device, driver, self.variant, self.extras)

    @property
    def extras(self) -> str | None:
        """Labels, variables and pins as part of a name. A digest stands in for what is too long or odd to show."""
        parts = [*(f"host:{it}" for it in self.host_labels), *self.variables, *(f"pin:{it}" for it in self.pins)]
        shown = "/".join(re.sub(r"[^\w.,:=<>!+-]", "_", part, flags=re.ASCII) for part in parts)
        if (shown.split("/") == parts and len(shown) <= MAX_EXTRAS_LENGTH) or not parts:
            return shown or None
        return f"{shown[: MAX_EXTRAS_LENGTH - 9]}~{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:8]}"

    def on_any_driver(self) -> "Environment":
        return self.model_copy(update={"driver": None}).named_by_axes() if self.mode and self.driver else self

    def named_by_axes(self) -> "Environment":
        return self.model_copy(update={"name": "/".join(filter(None, self.axes))})


def platform_name(system: str, machine: str) -> str:
    return _PLATFORM_OF.get((system.lower(), machine.lower()), f"{system}-{machine}".lower())


def gpu_model(name: str) -> str:
    """`NVIDIA H100 80GB HBM3` becomes `H100-80GB-HBM3`."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", name.removeprefix("NVIDIA ")).strip("-")


def gpu_device(name: str, count: int) -> str:
    return f"{count}x{gpu_model(name)}"


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", version)))


def driver_branch(version: str) -> str | None:
    """Branches are numbered in fives, and Windows drivers count on within one: 581.15 is of branch 580."""
    numbers = version_numbers(version)
    return str(numbers[0] // 5 * 5) if numbers else None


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


def short_names(environments: Sequence[Environment], *, only_varying: bool = False) -> dict[str, str]:
    """Names for display side by side. Platform, Python, device and driver are left out where all share them.

    A variant, labels, variables and pins are never defaults, so they show even then, unless `only_varying` is set.
    """
    built = [environment for environment in environments if environment.mode]
    # A job without a GPU has no driver, which doesn't make the driver vary.
    drivers = {environment.driver for environment in built if environment.device not in (None, NO_DEVICE, SIMULATOR)}
    one_driver = len(drivers | {environment.driver for environment in built if environment.driver}) < 2
    axes = {it.name: (it.model_copy(update={"driver": None}) if one_driver else it).axes for it in built}
    always = {"mode", "cuda"} if only_varying else {"mode", "cuda", "variant", "extras"}
    shown = [
        axis in always or len({getattr(its_axes, axis) for its_axes in axes.values()}) > 1 for axis in Axes._fields
    ]
    names = {environment.name: environment.name for environment in environments}
    for name, its_axes in axes.items():
        names[name] = "/".join(filter(None, compress(its_axes, shown)))
    return names
