"""farm.toml as a whole."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from orchestrator.config.build import Build
from orchestrator.config.choices import Matrix, Words
from orchestrator.config.files import load_toml
from orchestrator.config.folders import Home
from orchestrator.config.hosts import HostTable, KubernetesTable, SlurmTable
from orchestrator.config.proxy import Proxy
from orchestrator.config.suites import Changes, Table
from orchestrator.config.sweeps import Notify, Sweep
from orchestrator.model.records import MAIN
from orchestrator.model.suite import Seconds
from orchestrator.model.value import Value


class Investigate(Value):
    explain_seconds: Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)] = 180
    """What a run may spend on explaining its new skips. 0 switches that off."""
    challenge_timeout: Seconds = 30
    """For one test whose skip is lifted."""


class Kernels(Value):
    trusted_branches: Words = (MAIN,)
    """Only their jobs leave kernel caches for later ones."""


class Settings(Value):
    defaults: Matrix = Matrix()
    build: Build = Build()
    suite: dict[str, Table] = Field(default_factory=dict)
    """Changes to the built-in suites, by name."""
    host: tuple[HostTable, ...] = ()
    slurm: SlurmTable | None = None
    kubernetes: KubernetesTable | None = None
    sweep: tuple[Sweep, ...] = ()
    notify: Notify = Notify()
    proxy: Proxy | None = None
    investigate: Investigate = Investigate()
    kernels: Kernels = Kernels()

    @field_validator("host", "sweep", mode="before")
    @classmethod
    def _are_listed(cls, tables: object, info: ValidationInfo) -> object:
        if isinstance(tables, dict):
            raise ValueError(f'write [[{info.field_name}]], with double brackets, and name = "..." under it')
        return tables

    @field_validator("host", "sweep")
    @classmethod
    def _have_distinct_names(cls, tables: tuple[HostTable | Sweep, ...]) -> tuple[HostTable | Sweep, ...]:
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
    file: Path | None = None
    """Where the settings were read, or would have been."""

    @property
    def suite_changes(self) -> Changes:
        return Changes(self.settings.suite, self.file or self.folder / "farm.toml")

    @property
    def written_in(self) -> str | None:
        """What a printed command gives `--config`. None where there are no settings to find."""
        return str(self.file) if self.file and self.file.exists() else None

    def reloaded(self) -> "Config":
        """A file that has appeared since is read; one that has gone is an error."""
        if self.file and (self.file.exists() or self.settings.model_fields_set):
            return replace(self, settings=load_settings(self.file))
        return self


def load_settings(file: Path) -> Settings:
    settings = load_toml(file, Settings)
    Changes(settings.suite, file).check()
    return settings


def load_config(path: Path | None = None) -> Config:
    file = path or Path("farm.toml")
    settings = load_settings(file) if path or file.exists() else Settings()
    return Config(settings, file.absolute().parent, Home.from_environment(), file.absolute())
