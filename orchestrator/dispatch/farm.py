"""One farm as a process sees it, and the tokens by which processes tell whether a run's owner is alive."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from filelock import FileLock, Timeout

from orchestrator.config.folders import Home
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
        """The prefix of the folders that are laid out for a run's jobs before they have an attempt."""
        return f"{self.attempt_prefix}run{run_id}-"


@contextmanager
def as_owner(home: Home, prefix: str = "") -> Iterator[str]:
    """A token that counts as alive until the block ends or the process dies."""
    token = prefix + secrets.token_hex(8)
    with FileLock(home.owners / token):
        yield token
    forget(home, token)


def is_alive(home: Home, token: str) -> bool:
    # One asker at a time, or each could take the other for the owner.
    with FileLock(home.root / "owners.lock"):
        try:
            with FileLock(home.owners / token, blocking=False):
                return False
        except Timeout:
            return True


def any_alive(home: Home, prefix: str) -> bool:
    return any(is_alive(home, path.name) for path in home.owners.glob(f"{prefix}*"))


def forget(home: Home, token: str) -> None:
    (home.owners / token).unlink(missing_ok=True)
