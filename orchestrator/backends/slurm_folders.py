"""An attempt's folder on the shared file system, and the receipt for its submission on the local one."""

import contextlib
import fcntl
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from orchestrator.backends.exits import state_after
from orchestrator.backends.protocol import Attempt
from orchestrator.backends.slurm_script import BEGUN, JOURNAL, LOG, SCRIPT
from orchestrator.backends.slurm_states import Traces
from orchestrator.model.errors import HostLost

_RECEIPT = "slurm-job-id"


def share(attempt: Attempt, folder: Path, script: str) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Other users of the cluster have no business with the source, or with tracebacks that show variables.
    attempt.folder.chmod(0o700)
    attempt.journal.touch()
    shutil.copytree(attempt.folder, folder, symlinks=True)
    (folder / "home").mkdir(exist_ok=True)
    (folder / SCRIPT).write_text(script, encoding="utf-8", errors="surrogateescape")
    # Made here, because NFS remembers for a while that a file was missing.
    (folder / LOG).touch()


@contextlib.contextmanager
def locked_receipt(attempt: Attempt) -> Iterator[IO[bytes]]:
    """The lock passes to the sbatch that writes to the file, and lasts as long as that does."""
    with (attempt.folder / _RECEIPT).open("ab") as receipt:
        fcntl.flock(receipt, fcntl.LOCK_EX)
        yield receipt


def is_being_submitted(attempt: Attempt) -> bool:
    """An sbatch outlives the process that started it, and its job may be yet to arrive."""
    try:
        with (attempt.folder / _RECEIPT).open("rb") as receipt:
            fcntl.flock(receipt, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def job_id(attempt: Attempt) -> str | None:
    found = re.search(r"^\d+", _text(attempt.folder / _RECEIPT), re.M)
    return found and found[0]


def fetch_journal(attempt: Attempt, folder: Path) -> None:
    """Opened anew each time, which makes NFS look for news."""
    with _on_shared_disk(), contextlib.suppress(FileNotFoundError), (folder / JOURNAL).open("rb") as shared:
        shared.seek(size := attempt.journal.stat().st_size)
        news = shared.read()
        with attempt.journal.open("r+b") as journal:
            journal.seek(size)
            journal.write(news)


def traces_of(attempt: Attempt, folder: Path) -> Traces:
    journal = _text(attempt.journal)
    with _on_shared_disk():
        return Traces(
            submitted=job_id(attempt) is not None,
            script_began=bool(journal) or (folder / BEGUN).exists(),
            payload_began='{"kind":"journal"' in journal,
            log=_text(folder / LOG),
            journal=state_after(None, attempt.journal),
        )


@contextlib.contextmanager
def _on_shared_disk() -> Iterator[None]:
    """A file server that is away for a while is no reason to give up jobs."""
    try:
        yield
    except OSError as error:
        raise HostLost(f"can't read [slurm] folder: {error}") from error


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return ""
