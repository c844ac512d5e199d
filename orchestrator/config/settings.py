"""farm.toml as a whole."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pydantic import field_validator

from orchestrator.config.build import Build
from orchestrator.config.choices import Matrix
from orchestrator.config.files import load_toml
from orchestrator.config.home import Home
from orchestrator.config.hosts import HostTable
from orchestrator.config.kubernetes import KubernetesTable
from orchestrator.config.slurm import SlurmTable
from orchestrator.model.value import Value


class Settings(Value):
    defaults: Matrix = Matrix()
    build: Build = Build()
    host: tuple[HostTable, ...] = ()
    slurm: SlurmTable | None = None
    kubernetes: KubernetesTable | None = None

    @field_validator("host")
    @classmethod
    def _have_distinct_names(cls, tables: tuple[HostTable, ...]) -> tuple[HostTable, ...]:
        for name, count in Counter(table.name for table in tables).items():
            if count > 1:
                raise ValueError(f"{count} tables have the name {name}; give each its own")
        return tables


@dataclass(frozen=True)
class Config:
    settings: Settings
    folder: Path
    """Of farm.toml, or the current folder without one. Relative paths in the settings start here."""
    home: Home


def load_config(path: Path | None = None) -> Config:
    file = path or Path("farm.toml")
    settings = load_toml(file, Settings) if path or file.exists() else Settings()
    return Config(settings, file.absolute().parent, Home.from_environment())
