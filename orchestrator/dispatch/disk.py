"""Notices a full disk, and keeps a reserve so that a run can still end in order."""

import errno
import os
import shutil

from orchestrator.config.folders import Home
from orchestrator.model.errors import FarmError
from orchestrator.store.database import DISK_FULL, MIN_FREE_BYTES

RESERVE_BYTES = 4 * 2**20
_SIGNS = (os.strerror(errno.ENOSPC).lower(), "disk quota exceeded", DISK_FULL)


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
