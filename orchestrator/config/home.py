"""The folder that holds the farm's state."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def from_environment(cls) -> "Home":
        return cls(_absolute(os.environ.get("FARM_HOME") or platformdirs.user_data_dir("cuda-farm")))

    @property
    def database(self) -> Path:
        return self.root / "farm.db"

    @property
    def cache(self) -> Path:
        """Sources, prefixes and packages. `FARM_CACHE` lets several homes share them."""
        return _absolute(os.environ.get("FARM_CACHE") or self.root / "cache")

    @property
    def work(self) -> Path:
        """One folder for each attempt that isn't stored yet."""
        return self.root / "work"

    @property
    def owners(self) -> Path:
        """One locked file for each live process that dispatches jobs."""
        return self.root / "owners"


def _absolute(folder: str | Path) -> Path:
    return Path(os.path.expanduser(folder)).absolute()
