"""Tells a live dispatcher from a dead one, by a file lock that the kernel drops on any death or reboot."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from orchestrator.config.home import Home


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
