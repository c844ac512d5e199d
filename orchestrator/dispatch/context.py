"""One farm as a process sees it: its settings, database and hosts, its disk, and its claim to a run."""

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from filelock import FileLock, Timeout

from orchestrator.config.folders import Home
from orchestrator.config.settings import Config
from orchestrator.dispatch.fleet import Fleet
from orchestrator.model.errors import FarmError
from orchestrator.model.records import AttemptRecord
from orchestrator.store.database import DISK_FULL, MIN_FREE_BYTES, Database
from orchestrator.store.runs import farm_token

RESERVE_BYTES = 4 * 2**20
_SIGNS = (os.strerror(errno.ENOSPC).lower(), "disk quota exceeded", DISK_FULL)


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


class DiskFull(FarmError):
    def __init__(self, home: Home, run_id: int) -> None:
        super().__init__(
            f"the disk that holds {home.root} is full. Nothing stored is lost:"
            f" free some space, then `farm resume {run_id}` runs the rest"
        )


def keep_reserve(home: Home) -> None:
    """Room that is given up when the disk is full, so that the attempts under way can still be stored."""
    reserve = home.root / "reserve"
    if not reserve.exists() and shutil.disk_usage(home.root).free > 4 * RESERVE_BYTES:
        # Zeros would take no room on a file system that compresses.
        reserve.write_bytes(os.urandom(RESERVE_BYTES))


def release_reserve(home: Home) -> None:
    (home.root / "reserve").unlink(missing_ok=True)


def is_out_of_space(error: BaseException) -> bool:
    """By its words, since engines, installers and SQLite pass on no error number."""
    return any(sign in str(error).lower() for sign in _SIGNS)


def require_space(home: Home, run_id: int, error: BaseException | None = None) -> None:
    """`error` came from a write to the farm's home, which may have been undone since."""
    if (error and is_out_of_space(error)) or shutil.disk_usage(home.root).free < MIN_FREE_BYTES:
        raise DiskFull(home, run_id) from error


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
