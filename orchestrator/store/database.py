"""Opens the database, brings it up to date, hands out transactions and copies it while in use."""

import os
import shutil
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from filelock import FileLock
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError, IntegrityError

from orchestrator.model.errors import FarmError

__all__ = ["Connection", "Database", "StoreError"]

MIGRATIONS = Path(__file__).with_name("migrations")
BUSY_SECONDS = 120
MIN_FREE_BYTES = 2**20
DISK_FULL = "database or disk is full"
"""SQLite's own words."""


class StoreError(FarmError):
    """The database can't be read or written. What it held before is unchanged."""


class Database:
    """Any number of readers and one writer at a time, across threads and processes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": BUSY_SECONDS, "isolation_level": None},
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _configure)
        # At exit too: closing the last connection folds the write-ahead log into the file.
        weakref.finalize(self, self._engine.dispose)
        self._migrate()

    def read(self) -> AbstractContextManager[Connection]:
        """One consistent view, which blocks nobody."""
        return self._transaction("BEGIN")

    def write(self) -> AbstractContextManager[Connection]:
        """Takes the write lock at once: a reader that upgrades later would fail without waiting."""
        return self._transaction("BEGIN IMMEDIATE")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str | None) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                if begin:
                    connection.exec_driver_sql(begin)
                yield connection
        except IntegrityError:
            raise
        except DatabaseError as error:
            raise StoreError(f"{self.path}: {_cause(error, self.path.parent)}") from error

    def _migrate(self) -> None:
        # Revisions are numbered in their file names, so Alembic isn't needed to find the newest.
        known = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
        with self.read() as connection:
            current = _revision(connection)
        if current == known[-1]:
            return
        if current and current not in known:
            raise StoreError(f"{self.path}: written by a newer cuda-farm (format {current}); upgrade cuda-farm")
        with FileLock(f"{self.path}.lock"):
            with self._transaction(None) as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.write() as connection:
                upgrade(connection)


def upgrade(connection: Connection, revision: str = "head") -> None:
    # Alembic is slow to import, and only a new or an old database needs it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, revision)


def _cause(error: DatabaseError, folder: Path) -> str:
    """Without room for the files that it keeps beside the database, SQLite speaks only of an I/O error."""
    code = getattr(error.orig, "sqlite_errorname", "")
    is_vague = code.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN")) and folder.is_dir()
    if code == "SQLITE_FULL" or (is_vague and shutil.disk_usage(folder).free < MIN_FREE_BYTES):
        return f"{DISK_FULL}. Nothing stored is lost: free some space, then `farm gc` can free more"
    return str(error.orig)


def _revision(connection: Connection) -> str | None:
    if not connection.exec_driver_sql("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").first():
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")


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
