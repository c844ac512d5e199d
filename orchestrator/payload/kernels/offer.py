"""What the farm and a job tell each other about kernel caches."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from pytest_cuda_farm.journal import Record

NUMBA = ".cache/numba"
PLACES = (".nv/ComputeCache", ".cupy/kernel_cache", NUMBA)
"""Where CUDA, CuPy and Numba keep kernels under a home, unless a variable tells them otherwise."""
MOST_BYTES = 512 * 2**20
MOST_FILES = 50_000
OFFERED_FOLDER = "kernels"
"""In the job's folder. It is laid out like a home."""
WARM_NOTE = "warm_from"
"""The note of a job that took the offered caches. Its value is the run that began them."""
_FILE = "kernels.json"


@dataclass(frozen=True)
class Offer:
    """A job whose folder has none starts cold and sends nothing."""

    key: str
    run: int | None = None
    """The run that began the offered caches, if there are any."""
    stamp: str = ""
    """Of the compilers that filled them. A job with another stamp leaves them alone."""
    stamps_files: bool = False
    """The lock doesn't settle the packages or the toolkit."""
    stamps_machine: bool = False
    """Only the probe knows the GPU and the driver."""
    ignored: list[str] = field(default_factory=list)
    """The farm's own folders, which may lie inside an editable install."""
    journal_limit: int = 0
    """The job sends what it adds until its journal has this many bytes."""

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(vars(self)), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Offer | None:
        try:
            return cls(**json.loads((folder / _FILE).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None


@dataclass(frozen=True)
class KernelsRecord(Record):
    kind = "kernels"
    data: str
    """In base64, a piece of a zip file of what the job added. The file's comment is the job's stamp."""
