"""The packages that make up a toolkit, read from images/recipes.toml."""

import functools
import tomllib
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from packaging.version import Version

from orchestrator.config.folders import IMAGES
from orchestrator.environments.cache import digest
from orchestrator.model.environment import DEFAULT_PYTHON, PLATFORMS, Environment, Mode
from orchestrator.model.errors import Unavailable


class _Part(NamedTuple):
    extra: str
    wheel: str
    conda: tuple[str, ...] = ()
    conda_optional: str | None = None
    since: str = "0"
    pin: bool = False
    stand_ins: Mapping[str, str] = MappingProxyType({})


class Target(NamedTuple):
    """The axes of an environment that the farm builds, none of them open."""

    mode: Mode
    cuda: str
    """Major and minor. Empty without a toolkit."""
    platform: str
    python: str
    """Major and minor, and `t` if it is free-threaded."""
    release: str | None = None
    """The toolkit's patch release, such as `12.9.1`, where one was asked for."""

    @classmethod
    def of(cls, environment: Environment) -> "Target":
        mode, cuda, platform = environment.mode, environment.cuda, environment.platform
        if mode is Mode.NONE and platform in PLATFORMS:
            return cls(mode, "", platform, environment.python or DEFAULT_PYTHON)
        if not (mode and cuda and platform in PLATFORMS and environment.cuda_major in _recipes()["majors"]):
            raise Unavailable(f"there is no recipe for {environment.name}; use --python")
        minor = minor_of(cuda) if "." in cuda else _recipes()["majors"][cuda]["default"]
        return cls(mode, minor, platform, environment.python or DEFAULT_PYTHON, cuda if cuda.count(".") > 1 else None)

    @property
    def cuda_major(self) -> str:
        return self.cuda.partition(".")[0]

    @property
    def is_windows(self) -> bool:
        return self.platform == "win-64"

    @property
    def python_version(self) -> str:
        return self.python.removesuffix("t")

    @property
    def is_free_threaded(self) -> bool:
        return self.python.endswith("t")

    @property
    def python_abi(self) -> str:
        return f"cp{self.python.replace('.', '')}"

    @property
    def python_conda(self) -> str:
        return f"python {self.python_version}.*" + (f" *_{self.python_abi}" if self.is_free_threaded else "")

    @property
    def toolkit_wheels(self) -> list[str]:
        extras = ",".join(part.extra for part in self._parts if self._wheel(part) not in self.stand_in_wheels)
        pins = [f"{self._wheel(part)}=={self.cuda}.*" for part in self._parts if part.pin]
        pins += [f"{name}=={version}" for name, version in self.stand_in_wheels.items()]
        return [f"cuda-toolkit[{extras}]=={self.release or self.cuda}.*", *pins]

    @property
    def stand_in_wheels(self) -> dict[str, str]:
        """The versions that wheel mode takes where the minor's own wheels are faulty."""
        parts = self._parts if self.mode == Mode.WHEEL else ()
        return {self._wheel(part): part.stand_ins[self.cuda] for part in parts if self.cuda in part.stand_ins}

    def toolkit_conda(self, release_wheels: Mapping[str, str], *, optional: bool = True) -> list[str]:
        """Each part at the version of its wheel, if that is given."""
        specs = [f"cuda-version {self.cuda}.*"]
        for part in self._parts:
            wheel = release_wheels.get(self._wheel(part))
            version = Version(wheel).base_version if wheel else part.pin and self.cuda
            names = [*part.conda, *([part.conda_optional] if optional and part.conda_optional else [])]
            specs += [f"{name} {version}.*" if version else name for name in names]
        return specs

    @property
    def conda_optional(self) -> list[str]:
        return [part.conda_optional for part in self._parts if part.conda_optional]

    def header_wheels(self, minor: str) -> str:
        """The requirement for the headers of another minor of this major."""
        return f"cuda-toolkit[{','.join(self._major['headers'])}]=={minor}.*"

    @property
    def wheel_home(self) -> str | None:
        """The folder under site-packages that all of the toolkit's wheels share, if they do."""
        return self._major.get("wheel_home")

    @property
    def gathers_wheels(self) -> bool:
        """Whether CUDA_HOME is a folder of the farm's making, with links to the files of NVIDIA's wheels."""
        return self.mode == Mode.WHEEL and not self.wheel_home

    @property
    def toolkit_architecture(self) -> str:
        """The folder under a Linux toolkit's `targets`."""
        return "sbsa-linux" if self.platform == "linux-aarch64" else "x86_64-linux"

    @property
    def _major(self) -> dict[str, Any]:
        return dict(_recipes()["majors"][self.cuda_major])

    @property
    def _parts(self) -> list[_Part]:
        parts = (_Part(**table) for table in _recipes()["parts"] if self.cuda)
        return [part for part in parts if Version(part.since) <= Version(self.cuda)]

    def _wheel(self, part: _Part) -> str:
        return f"{part.wheel}{self._major['wheel_suffix']}"


def minor_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


@functools.cache
def recipes_digest() -> str:
    """Part of every lock's key, so that a farm with other recipes doesn't take over the old environments."""
    files = sorted([*IMAGES.glob("*.Dockerfile"), IMAGES / "recipes.toml"])
    return digest([file.read_text(encoding="utf-8") for file in files])


@functools.cache
def _recipes() -> dict[str, Any]:
    return tomllib.loads((IMAGES / "recipes.toml").read_text(encoding="utf-8"))
