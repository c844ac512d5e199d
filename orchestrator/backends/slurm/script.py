"""An attempt's batch script, its options for sbatch, and the runtime that provides its environment."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.backends.clusters import passable
from orchestrator.backends.protocol import ANY_DRIVER, Attempt, Say
from orchestrator.backends.slurm.commands import CLIENT_VARIABLES
from orchestrator.config.hosts import SlurmGpu, SlurmTable
from orchestrator.config.settings import Config
from orchestrator.environments.cache import make_once
from orchestrator.environments.images.layers import image_reference, image_variables, provide_image
from orchestrator.environments.indexes import variables_without_toolkit
from orchestrator.environments.interpreter import interpreter_variables, lock_interpreter
from orchestrator.environments.prefixes import prepare_prefix
from orchestrator.environments.toolkit.layout import Layout
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.tools import run_tool
from orchestrator.model.environment import Mode
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import JobSpec, Lock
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
_IN_IMAGE = "/job"
_APPTAINER = ("apptainer", "--quiet", "--nocolor")
_SIF = "image.sif"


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


@dataclass(frozen=True)
class Runtimes:
    config: Config
    table: SlurmTable
    shared: Path

    def prepare(self, spec: JobSpec, lock: Lock | None, say: Say) -> Lock:
        if spec.interpreter:
            return lock or lock_interpreter(spec, spec.interpreter, self.config.home, say)
        if self._uses_image(spec):
            lock = provide_image(str(self.table.registry), spec, lock, self.config, say)
            if self.table.container == "apptainer":
                self._convert(self._reference(spec, lock), say)
            return lock
        if lock and lock.base_image:
            raise Unavailable("this lock was made for an image; set [slurm] container again, or start a new run")
        if spec.environment.mode == Mode.SYSTEM and self._site_toolkit(spec) is None:
            raise Unavailable(f"[slurm.toolkit] has no commands for CUDA {spec.environment.cuda}; add a line for it")
        return prepare_prefix(spec, lock, self.config, self.shared / "prefixes", say)

    def launch(self, attempt: Attempt, folder: Path) -> Launch:
        spec, setup = attempt.spec, self.table.setup
        if python := spec.interpreter:
            return Launch(str(folder), [str(python)], interpreter_variables(python), setup, str(python.parent))
        if self._uses_image(spec):
            return self._launch_image(attempt, folder)
        layout = Layout(Target.of(spec.environment), self.shared / "prefixes" / attempt.lock.key)
        toolkit, outer = self._site_toolkit(spec), variables_without_toolkit()
        # The site's own commands say where its toolkit is, and put its programs on the path.
        variables = layout.variables(outer, cuda_home=spec.suite.cuda_home and toolkit is None) | outer
        setup += toolkit or ()
        return Launch(str(folder), [str(layout.python)], variables, setup, str(layout.python.parent))

    def _site_toolkit(self, spec: JobSpec) -> tuple[str, ...] | None:
        if spec.environment.mode != Mode.SYSTEM:
            return None
        target = Target.of(spec.environment)
        listed = (version for version in (target.release, target.cuda, target.cuda_major) if version)
        return next((self.table.toolkit[version] for version in listed if version in self.table.toolkit), None)

    def _uses_image(self, spec: JobSpec) -> bool:
        return self.table.container is not None and self._site_toolkit(spec) is None

    def _reference(self, spec: JobSpec, lock: Lock) -> str:
        return image_reference(str(self.table.registry), spec, lock)

    def _sif(self, reference: str) -> Path:
        return self.shared / "images" / reference.rpartition(":")[2] / _SIF

    def _convert(self, reference: str, say: Say) -> None:
        """Once and here, since nodes often can't reach a registry."""
        sif = self._sif(reference)

        def pull() -> None:
            say(f"converting {reference} for Apptainer")
            sif.parent.mkdir()
            run_tool(f"pull {reference}", [*_APPTAINER, "pull", sif, f"docker://{reference}"], os.environ)

        make_once(sif.parent, pull)

    def _launch_image(self, attempt: Attempt, folder: Path) -> Launch:
        spec, reference = attempt.spec, self._reference(attempt.spec, attempt.lock)
        variables = image_variables(Target.of(spec.environment), cuda_home=spec.suite.cuda_home)
        variables["HOME"] = f"{_IN_IMAGE}/home"
        # An image may set these for its own toolkit, and both runtimes let the image's variables win.
        python = ["env", "-uCUDA_HOME", "-uCUDA_PATH", *(f"{name}={it}" for name, it in variables.items()), "python"]
        if self.table.container == "pyxis":
            options = [
                f"--container-image={reference.replace('/', '#', 1)}",
                f"--container-mounts={folder}:{_IN_IMAGE}",
                "--no-container-mount-home",
                "--no-container-remap-root",
            ]
            # Enroot's hook brings the driver only into containers that ask for it.
            nvidia = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility", **ANY_DRIVER}
            return Launch(_IN_IMAGE, python, {}, options=options, early_variables=nvidia if spec.gpus else {})
        apptainer = [*_APPTAINER, "exec", "--no-privs", "--no-eval", "--no-mount=home,cwd", *["--nv"] * bool(spec.gpus)]
        apptainer += [f"--bind=.:{_IN_IMAGE}", f"--pwd={_IN_IMAGE}", str(self._sif(reference))]
        return Launch(str(folder), [*apptainer, *python], {}, self.table.setup)
