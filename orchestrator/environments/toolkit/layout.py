"""Where the parts of a built environment lie, and the variables by which a job finds them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath, PurePosixPath

from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.toolkit.verification import SYSTEM_TOOLKIT
from orchestrator.model.environment import Mode

# The Dockerfiles name the same folders.
IMAGE_PYTHON = PurePosixPath("/opt/farm/python")
IMAGE_PREFIX = PurePosixPath("/opt/farm/env")
CUSTOM_TOOLKIT = "/opt/vendor/gpu-sdk"


@dataclass(frozen=True)
class Layout:
    target: Target
    prefix: PurePath
    """A conda prefix in conda mode, since packages look for `conda-meta` in it; otherwise a virtual environment."""

    @property
    def python(self) -> PurePath:
        if self.target.mode == Mode.CONDA:
            return conda_python(self.target, self.prefix)
        return self.prefix / ("Scripts/python.exe" if self.target.is_windows else "bin/python")

    @property
    def site_packages(self) -> PurePath:
        return self.prefix / ("Lib" if self.target.is_windows else f"lib/python{self.target.python}") / "site-packages"

    @property
    def cuda_home(self) -> str:
        """Empty without a toolkit."""
        match self.target.mode:
            case Mode.NONE:
                return ""
            case Mode.WHEEL if self.target.wheel_home:
                return str(self.site_packages / self.target.wheel_home)
            case Mode.WHEEL:
                return str(self.prefix / "cuda")
            case Mode.CONDA if self.target.is_windows:
                return str(self.prefix / "Library")
            case Mode.CONDA:
                return str(self.prefix / "targets" / self.target.toolkit_architecture)
            case Mode.SYSTEM:
                return SYSTEM_TOOLKIT
            case Mode.CUSTOM:
                return CUSTOM_TOOLKIT

    def variables(self, outer: Mapping[str, str], *, cuda_home: bool) -> dict[str, str]:
        """`outer` holds those of the machine or image, with its `PATH`."""
        mode = self.target.mode
        separator = ";" if self.target.is_windows else ":"
        variables = {
            **outer,
            "PATH": separator.join([*map(str, self._program_folders()), outer["PATH"]]),
            "CONDA_PREFIX" if mode == Mode.CONDA else "VIRTUAL_ENV": str(self.prefix),
            "PYTHONNOUSERSITE": "1",
            "FARM_MODE": mode.value,
        }
        if mode == Mode.NONE:
            return variables
        variables |= {"FARM_CUDA": self.target.cuda, "FARM_CUDA_HOME": self.cuda_home}
        if cuda_home or mode == Mode.CUSTOM:
            variables["CUDA_HOME"] = self.cuda_home
            if self.target.is_windows:
                variables["CUDA_PATH"] = self.cuda_home
        return variables

    def _program_folders(self) -> list[PurePath]:
        if self.target.is_windows and self.target.mode == Mode.CONDA:
            return [self.prefix / folder for folder in ("", "Library/bin", "Scripts")]
        if self.target.mode == Mode.SYSTEM:
            return [self.python.parent, PurePosixPath(SYSTEM_TOOLKIT, "bin")]
        return [self.python.parent]


def conda_python(target: Target, prefix: PurePath) -> PurePath:
    return prefix / ("python.exe" if target.is_windows else "bin/python")
