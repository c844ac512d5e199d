"""What became of an attempt, from Slurm's word on its job and the traces in its folder."""

import contextlib
import fcntl
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from orchestrator.backends.protocol import Attempt, Phase, State, state_after
from orchestrator.backends.slurm.commands import Entry
from orchestrator.backends.slurm.script import BEGUN, JOURNAL, LOG, SCRIPT
from orchestrator.model.errors import HostLost

_REQUEUED = State(Phase.LOST, "Slurm requeued it")
_CAUSES = {
    "OUT_OF_MEMORY": State(Phase.ENDED, "Slurm killed it for using too much memory; raise [slurm] memory"),
    "TIMEOUT": State(Phase.ENDED, "Slurm ended it at its time limit; raise [slurm] time_limit"),
    "DEADLINE": State(Phase.ENDED, "Slurm couldn't run it before its deadline"),
    "PREEMPTED": State(Phase.LOST, "Slurm pre-empted it"),
    "NODE_FAIL": State(Phase.LOST, "its node failed"),
    "BOOT_FAIL": State(Phase.LOST, "its node failed to boot"),
    # Somebody meant it to stop, so it isn't submitted again.
    "CANCELLED": State(Phase.ENDED, "it was cancelled in Slurm"),
}
_FINAL = {*_CAUSES, "COMPLETED", "FAILED"}
_WAITING = {"PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
# What slurmstepd writes to a job's output. It is all that remains where the site keeps no accounts.
_LAST_WORDS = {
    r"oom.kill|[Ee]xceeded (job )?memory limit": _CAUSES["OUT_OF_MEMORY"],
    "DUE TO TIME LIMIT": _CAUSES["TIMEOUT"],
    "DUE TO PREEMPTION": _CAUSES["PREEMPTED"],
    "DUE TO NODE FAILURE": _CAUSES["NODE_FAIL"],
    "DUE TO JOB REQUEUE": _REQUEUED,
    "CANCELLED AT": _CAUSES["CANCELLED"],
}
# Slurm accepts a job that asks for more than any job may have, and lets it wait for ever.
_HOPELESS = re.compile(r"Partition(TimeLimit|Config)|BadConstraints|Invalid(Account|QOS)|\w*Max\w*PerJob\w*")
_RECEIPT = "slurm-job-id"


@dataclass(frozen=True)
class Traces:
    """What an attempt's folder shows."""

    submitted: bool
    script_began: bool
    payload_began: bool
    log: str
    journal: State
    """What the journal alone says."""

    @property
    def finished(self) -> bool:
        return self.journal.phase is Phase.ENDED


def is_final(entry: Entry) -> bool:
    return entry.state in _FINAL


def state_in_queue(entry: Entry) -> State | None:
    """None where the payload is dead and won't come back."""
    # The script lets only its first run through, so a requeued job is over once that has been cleared away.
    if is_final(entry) or (entry.restarts and entry.state != "COMPLETING"):
        return None
    if entry.state not in _WAITING:
        return State(Phase.RUNNING, f"Slurm job {entry.id}" + " is suspended" * (entry.state == "SUSPENDED"))
    # The reason is of one partition, and another may take the job.
    if _HOPELESS.fullmatch(entry.reason) and "," not in entry.partitions:
        return State(Phase.ENDED, f"Slurm would never start it ({entry.reason}); check [slurm] in farm.toml")
    reason = "" if entry.reason in ("", "None") else f" ({entry.reason})"
    return State(Phase.WAITING, f"Slurm job {entry.id} is waiting{reason}")


def state_at_end(entry: Entry | None, traces: Traces) -> State:
    """`entry` is None where Slurm has forgotten the job, or never had it."""
    if cause := _cause(entry, traces.log):
        # The kernel kills one process for its memory, and the payload goes on with the other tests.
        return cause if not traces.finished or cause is _CAUSES["OUT_OF_MEMORY"] else traces.journal
    if traces.payload_began:
        return traces.journal
    if traces.script_began:
        return State(Phase.ENDED, "it failed on the node before its tests began")
    if entry or traces.submitted:
        return State(Phase.LOST, "it never began on a node; check that the nodes can write to [slurm] folder")
    return State(Phase.LOST, "it never reached Slurm")


def _cause(entry: Entry | None, log: str) -> State | None:
    told = next((cause for words, cause in _LAST_WORDS.items() if re.search(words, log)), None)
    # Slurm also cancels jobs for its own reasons, which only the log gives.
    if entry and entry.state in _CAUSES and not (entry.state == "CANCELLED" and told):
        return _CAUSES[entry.state]
    if entry and entry.restarts and told in (None, _CAUSES["CANCELLED"]):
        return _REQUEUED
    return told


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
        with attempt.journal.open("r+b") as journal:
            journal.seek(size)
            shutil.copyfileobj(shared, journal)


def traces_of(attempt: Attempt, folder: Path) -> Traces:
    with _on_shared_disk():
        return Traces(
            submitted=job_id(attempt) is not None,
            script_began=any(_lines(attempt.journal)) or (folder / BEGUN).exists(),
            payload_began=any(b'{"kind":"journal"' in line for line in _lines(attempt.journal)),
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


def _lines(path: Path) -> Iterator[bytes]:
    """A journal with kernel caches is too large to read at once."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        yield from file


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return ""
