"""Makes a backup that is whole or absent, and never in the place of another file."""

import os
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.config.home import Home
from orchestrator.model.errors import BadInput
from orchestrator.store.copying import copy_database


def back_up(home: Home, destination: Path) -> Path:
    """In a folder, the backup is named after the time. The database isn't migrated, so an upgrade can be undone."""
    if not home.database.is_file():
        raise BadInput(f"{home.database}: no database to back up; check FARM_HOME")
    try:
        target = destination / f"farm-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.db" if destination.is_dir() else destination
        _require_free(target)
        handle, name = tempfile.mkstemp(dir=target.parent, prefix=".farm-backup-", suffix=".partial")
    except OSError as error:
        raise BadInput(f"{destination}: {error.strerror}; give a file in a folder that you can write to") from error
    os.close(handle)
    draft = Path(name)
    try:
        copy_database(home.database, draft)
        _publish(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    return target


def _publish(draft: Path, target: Path) -> None:
    try:
        # Unlike a rename, a link fails where the name has been taken since the check.
        os.link(draft, target)
    except OSError:
        # Or the file system has no links, as on many shares and sticks.
        _require_free(target)
        draft.rename(target)


def _require_free(target: Path) -> None:
    if os.path.lexists(target):
        raise BadInput(f"{target} exists, and a backup replaces nothing; choose another name, or give a folder")
