"""The farm's own folders: its home, the data that ships with it, and the starter files among that data."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from orchestrator.model.errors import BadInput

_PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = _PACKAGE if (_PACKAGE / "suites").is_dir() else _PACKAGE.parent

IMAGES = _ROOT / "images"
SUITES = _ROOT / "suites"
STARTERS = Path(__file__).with_name("starters")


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


def write_starters(folder: Path) -> dict[Path, bool]:
    """Says of each file whether it was written. One that exists is kept."""
    written = {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for starter in sorted(STARTERS.iterdir()):
            target = folder / starter.name
            written[target] = not target.exists()
            if written[target]:
                target.write_bytes(starter.read_bytes())
    except OSError as error:
        raise BadInput(f"{folder}: {error.strerror}; choose a folder that you can write to") from error
    return written
