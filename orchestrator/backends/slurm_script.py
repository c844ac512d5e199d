"""Writes an attempt's batch script and its options for sbatch."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.backends.clusters import passable
from orchestrator.backends.protocol import Attempt
from orchestrator.backends.slurm_commands import CLIENT_VARIABLES
from orchestrator.config.slurm import SlurmGpu, SlurmTable
from orchestrator.payload.staging import ENTRY

SCRIPT, JOURNAL, LOG, BEGUN = "job.sh", "journal.jsonl", "slurm.log", "begun"
_PASSED = "FARM_PASSED_"

_SET_UP = """\
set_up() {
    eval "$1" && return
    echo "The set-up command \\`$1\\` failed with status $?"
    exit 1
}
# A batch job has no login shell, and `module` is a function that one defines.
. /etc/profile"""


@dataclass(frozen=True)
class Launch:
    """How a node gets from an empty shell to the payload."""

    folder: str
    """The attempt's, as the script sees it."""
    python: Sequence[str]
    variables: Mapping[str, str]
    """Set before the set-up commands, which may add to them."""
    setup: Sequence[str] = ()
    first_on_path: str | None = None
    options: Sequence[str] = ()
    """For sbatch."""
    early_variables: Mapping[str, str] = field(default_factory=dict)
    """For what Slurm runs before the script."""


def script(attempt: Attempt, launch: Launch) -> str:
    return "\n".join([*_lines(attempt, launch), ""])


def passed_variables(attempt: Attempt) -> dict[str, str]:
    """They may be secrets, so they travel with sbatch and stay off the shared disk. Renamed, they can't steer it."""
    return {f"{_PASSED}{n}": f"{name}={value}" for n, (name, value) in enumerate(passable(attempt).items())}


def sbatch_options(
    attempt: Attempt, table: SlurmTable, gpu: SlurmGpu | None, unfit: Sequence[str], folder: Path
) -> list[str]:
    """Of two options with one name the later wins, so the user's stand after those that they may replace."""
    resources = {
        "partition": (gpu and gpu.partition) or table.partition,
        "constraint": (gpu and gpu.constraint) or table.constraint,
        "account": table.account,
        "time": table.time_limit,
        "mem": table.memory,
        "gres": gpu and ":".join(filter(None, ["gpu", gpu.type, str(attempt.spec.gpus)])),
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": attempt.cores,
        "comment": f"{attempt.spec.suite.name} in {attempt.spec.environment.name}",
    }
    return [
        *(f"--{name}={value}" for name, value in resources.items() if value),
        # Slurm would run every test again. The farm's own retry runs only those without an outcome.
        "--no-requeue",
        *table.options,
        *([f"--exclude={','.join(filter(None, [*unfit, table.option('exclude')]))}"] if unfit else []),
        f"--job-name={attempt.name}",
        f"--chdir={folder}",
        # Slurm reads the whole path as a pattern.
        f"--output={str(folder / LOG).replace('%', '%%')}",
        "--open-mode=append",
        # All that sbatch is given, which is little. With NONE or a list, Slurm would load the user's login variables.
        "--export=ALL",
    ]


def _lines(attempt: Attempt, launch: Launch) -> Iterator[str]:
    yield "#!/bin/bash"
    yield f"cd {shlex.quote(launch.folder)} || exit"
    yield "# Only the first run of this script may write to the journal, whether Slurm requeues it or got it twice."
    yield f"mkdir {BEGUN} || exit 0"
    yield f"exec >>{JOURNAL} 2>&1"
    yield f"unset {' '.join(CLIENT_VARIABLES)}"
    yield from (f"export {name}={shlex.quote(value)}" for name, value in launch.variables.items())
    if launch.setup:
        yield _SET_UP
        yield from (f"set_up {shlex.quote(command)}" for command in launch.setup)
        yield f"cd {shlex.quote(launch.folder)} || exit"
    if launch.first_on_path:
        yield f'PATH={shlex.quote(launch.first_on_path)}:"$PATH"'
    yield 'export HOME="$PWD/home"'
    yield from (f'export "${carrier}"; unset {carrier}' for carrier in passed_variables(attempt))
    if not attempt.spec.gpus:
        yield "export CUDA_VISIBLE_DEVICES=-1"
    yield f"exec {shlex.join(launch.python)} {ENTRY}"
