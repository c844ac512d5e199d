"""Calls Slurm's commands, and reads their answers."""

import os
import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from orchestrator.environments.indexes import inherited
from orchestrator.environments.tools import complaint
from orchestrator.model.errors import HostLost, Unavailable

CLIENT_VARIABLES = ("SLURM_CONF_SERVER", "SLURM_JWT", "KRB5CCNAME", "LD_LIBRARY_PATH")
"""What the commands may need to work, and a job must not inherit from sbatch."""

# Others, such as SQUEUE_PARTITION or SBATCH_GRES, would hide jobs or change them.
_VARIABLES = (*CLIENT_VARIABLES, "SLURM_CONF", "PATH", "HOME", "USER", "LOGNAME")
_COMMAND_SECONDS = 300
_UNREACHABLE = re.compile(
    "Unable to contact|timed out|Connection refused|Zero Bytes|Transport endpoint|authentication error|standby mode"
)
_QUEUE_FULL = re.compile(r"MaxSubmit|GrpSubmit|temporarily unavailable|MaxJobCount")
_QUEUE_FIELDS = "JobID:|,State:|,RestartCnt:|,Name:|,Partition:|,Reason:"
_QUEUE_LINE = re.compile(r"^(\d+)\|(\w+)\|(\d+)\|([\w-]+)\|([^|\n]*)\|(.*)$", re.M)


class QueueFull(Unavailable):
    """The site limits how many jobs a user may have in the queue. There will be room later."""


@dataclass(frozen=True)
class Entry:
    """A job as squeue lists it."""

    id: str
    state: str
    restarts: int = 0
    reason: str = ""
    partitions: str = ""


@dataclass(frozen=True)
class Nodes:
    """Like nodes of one partition, as sinfo lists them."""

    partition: str
    is_default: bool
    cores: int
    gres: str
    features: tuple[str, ...] = ()
    names: str = ""
    """As a list of Slurm's: `gpu[1-4]`."""


def queue() -> dict[str, list[Entry]]:
    """This user's jobs by name, with those that ended in the last few minutes."""
    listing = _ask("squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "-O", _QUEUE_FIELDS)
    entries: dict[str, list[Entry]] = {}
    for job, state, restarts, name, partitions, reason in _QUEUE_LINE.findall(listing):
        entries.setdefault(name, []).append(Entry(job, state, int(restarts), reason.strip(), partitions))
    return entries


def accounted(ids: Collection[str]) -> dict[str, Entry]:
    """By name, since ids are reused. Empty where the site keeps no accounts, or their database is down."""
    if not ids:
        return {}
    try:
        listing = _ask("sacct", "-nPX", f"--jobs={','.join(ids)}", "--format=JobIDRaw,JobName,State")
    except HostLost:
        return {}
    return {name: Entry(job, state) for job, name, state in re.findall(r"^(\d+)\|([\w-]+)\|(\w+)", listing, re.M)}


def nodes() -> list[Nodes]:
    listing = _ask("sinfo", "--noheader", "--all", "--exact", "--format=%P|%c|%G|%f|%N")
    rows = re.findall(r"^([^|*\n]+)(\*?)\|(\d+)\+?\|(.*)\|(?:\(null\)|(.*))\|(.*)$", listing, re.M)
    return [
        Nodes(partition, bool(star), int(cores), gres, tuple(filter(None, features.split(","))), names)
        for partition, star, cores, gres, features, names in rows
    ]


def cancel(name: str) -> None:
    _ask("scancel", "--quiet", f"--user={os.getuid()}", f"--name={name}")


def submit(options: Sequence[str], variables: Mapping[str, str], receipt: IO[bytes]) -> None:
    """sbatch itself writes the job's id to `receipt`, so that it gets there even if this process is killed."""
    done = _run(["sbatch", "--parsable", *options], variables, receipt)
    if not done.returncode:
        return
    words = _complaint(done)
    if _UNREACHABLE.search(words):
        raise HostLost(f"sbatch failed: {words}")
    if _QUEUE_FULL.search(words):
        raise QueueFull(words)
    raise Unavailable(f"sbatch refused the job: {words}; check [slurm] in farm.toml")


def _ask(*command: str) -> str:
    done = _run(command, {}, subprocess.PIPE)
    if done.returncode:
        raise HostLost(f"{command[0]} failed: {_complaint(done)}")
    return done.stdout


def _run(
    command: Sequence[str], variables: Mapping[str, str], output: IO[bytes] | int
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            env=inherited(_VARIABLES) | dict(variables),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            timeout=_COMMAND_SECONDS,
            # Ctrl-C is for the farm, which then needs these commands to cancel its jobs.
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise HostLost(f"{command[0]} isn't on the PATH; run the farm on a machine that can submit jobs") from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HostLost(f"{command[0]} doesn't answer: {getattr(error, 'strerror', 'it timed out')}") from error


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    lines = [re.sub(r"^\w+: (error: |fatal: )?", "", line) for line in done.stderr.splitlines() if line.strip()]
    return complaint("; ".join(dict.fromkeys(lines))) or f"exit status {done.returncode}"
