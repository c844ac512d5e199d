"""The packages that make up a toolkit, read from images/recipes.toml."""

import functools
import tomllib
from typing import Any, NamedTuple

from orchestrator.config.shipped import IMAGES
from orchestrator.environments.cache import digest
from orchestrator.model.environment import PLATFORMS, Environment, Mode
from orchestrator.model.errors import Unavailable

DEFAULT_PYTHON = "3.12"


class Target(NamedTuple):
    """The axes of an environment that the farm builds, none of them open."""

    mode: Mode
    cuda: str
    """Major and minor."""
    platform: str
    python: str

    @classmethod
    def of(cls, environment: Environment) -> "Target":
        mode, cuda, platform = environment.mode, environment.cuda, environment.platform
        if not (mode and cuda and platform in PLATFORMS and environment.cuda_major in _recipes()):
            raise Unavailable(f"there is no recipe for {environment.name}; use --python")
        minor = cuda if "." in cuda else _recipes()[cuda]["default"]
        return cls(mode, minor, platform, environment.python or DEFAULT_PYTHON)

    @property
    def cuda_major(self) -> str:
        return self.cuda.partition(".")[0]

    @property
    def is_windows(self) -> bool:
        return self.platform == "win-64"

    @property
    def toolkit_wheels(self) -> list[str]:
        return [line.format(cuda=self.cuda) for line in _recipes()[self.cuda_major]["wheels"]]

    @property
    def toolkit_conda(self) -> list[str]:
        return [line.format(cuda=self.cuda) for line in _recipes()[self.cuda_major]["conda"]]

    @property
    def wheel_home(self) -> str:
        """The folder under site-packages that holds the runtime's `include`."""
        return str(_recipes()[self.cuda_major]["wheel_home"])

    @property
    def toolkit_architecture(self) -> str:
        """The folder under a Linux toolkit's `targets`."""
        return "sbsa-linux" if self.platform == "linux-aarch64" else "x86_64-linux"


@functools.cache
def recipes_digest() -> str:
    """Part of every lock's key, so that a farm with other recipes doesn't take over the old environments."""
    files = sorted([*IMAGES.glob("*.Dockerfile"), IMAGES / "recipes.toml"])
    return digest([file.read_text(encoding="utf-8") for file in files])


@functools.cache
def _recipes() -> dict[str, Any]:
    return tomllib.loads((IMAGES / "recipes.toml").read_text(encoding="utf-8"))
