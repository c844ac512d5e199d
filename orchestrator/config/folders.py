"""The farm's own folders: its home, and the data that ships with it."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = _PACKAGE if (_PACKAGE / "suites").is_dir() else _PACKAGE.parent

IMAGES = _ROOT / "images"
SUITES = _ROOT / "suites"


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
