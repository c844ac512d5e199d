"""The listed variables that a job gets from the machine it runs on."""

import os
from collections.abc import Iterable
from pathlib import Path

_BASIC = ("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "TMPDIR")
_BASIC_ON_WINDOWS = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP", "USERNAME"),
    *("PROGRAMFILES", "PROGRAMDATA", "PROCESSOR_ARCHITECTURE", "NUMBER_OF_PROCESSORS"),
)


def inherited(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def basic_variables() -> dict[str, str]:
    return inherited(_BASIC + _BASIC_ON_WINDOWS if os.name == "nt" else _BASIC)


def variables_without_toolkit() -> dict[str, str]:
    """The machine's programs and its driver, but no folder of its own CUDA toolkit."""
    programs = [folder for folder in _folders("PATH") if not _holds_toolkit(folder)]
    variables = basic_variables() | {"PATH": os.pathsep.join(programs) or os.defpath}
    drivers = [
        folder
        for folder in _folders("LD_LIBRARY_PATH")
        if os.path.exists(Path(folder, "libcuda.so.1")) and not any(Path(folder).glob("libnvrtc.so*"))
    ]
    return variables | ({"LD_LIBRARY_PATH": os.pathsep.join(drivers)} if drivers else {})


def _folders(variable: str) -> list[str]:
    return [folder for folder in os.environ.get(variable, "").split(os.pathsep) if os.path.isabs(folder)]


def _holds_toolkit(folder: str) -> bool:
    """Debian puts nvcc beside `sh`, and no job can do without that folder."""
    has_compiler = any(os.path.exists(Path(folder, name)) for name in ("nvcc", "nvcc.exe"))
    return (has_compiler and not os.path.exists(Path(folder, "sh"))) or "NVIDIA GPU Computing Toolkit" in folder
