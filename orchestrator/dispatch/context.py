"""One farm as a process sees it: its settings, its database and its hosts."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property

from orchestrator.config.settings import Config
from orchestrator.dispatch.fleet import Fleet
from orchestrator.model.records import AttemptRecord
from orchestrator.store.database import Database
from orchestrator.store.runs import farm_token


@dataclass(frozen=True)
class Farm:
    config: Config
    database: Database
    fleet: Fleet

    @cached_property
    def attempt_prefix(self) -> str:
        """Tells this farm's containers from those of another on the same host, even one restored from its backup."""
        with self.database.read() as connection:
            identity = farm_token(connection).encode() + os.fsencode(self.config.home.root.resolve())
        return f"farm-{hashlib.sha256(identity).hexdigest()[:10]}-"

    def attempt_name(self, record: AttemptRecord) -> str:
        return f"{self.attempt_prefix}{record.id}"

    def staging_prefix(self, run_id: int) -> str:
        """Of the folders that are laid out for a run's jobs before they have an attempt."""
        return f"{self.attempt_prefix}run{run_id}-"
