"""Copies the database while others use it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from orchestrator.store.database import BUSY_SECONDS, StoreError


def copy_database(source: Path, target: Path) -> None:
    """Of one moment, checked, and on the disk by the time that this returns."""
    try:
        with closing(sqlite3.connect(source, timeout=BUSY_SECONDS)) as old, closing(sqlite3.connect(target)) as new:
            new.execute("PRAGMA journal_mode = OFF")
            # In a single step, which reads one snapshot. Several would start again whenever a run writes.
            old.backup(new)
        # Immutable, since a write-ahead log beside the copy would fail on a network share.
        with closing(sqlite3.connect(f"{target.absolute().as_uri()}?immutable=1", uri=True)) as copy:
            (verdict,) = copy.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        raise StoreError(f"can't copy {source} to {target.parent}: {error}") from error
    if verdict != "ok":
        raise StoreError(f"{source} is damaged, so no backup was made: {' '.join(verdict.split())}")
    with target.open("r+b") as file:
        os.fsync(file.fileno())
