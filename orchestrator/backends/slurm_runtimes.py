"""Provides a Slurm job's environment: an interpreter, a prefix on the shared file system, or an image."""

import os
from dataclasses import dataclass
from pathlib import Path

from orchestrator.backends.containers import ANY_DRIVER
from orchestrator.backends.protocol import Attempt, Say
from orchestrator.backends.slurm_script import Launch
from orchestrator.config.settings import Config
from orchestrator.config.slurm import SlurmTable
from orchestrator.environments.cache import make_once
from orchestrator.environments.images import image_variables
from orchestrator.environments.interpreter import interpreter_variables, lock_interpreter
from orchestrator.environments.layout import Layout
from orchestrator.environments.prefixes import prepare_prefix
from orchestrator.environments.recipes import Target
from orchestrator.environments.registry import image_reference, provide_image
from orchestrator.environments.tools import run_tool
from orchestrator.environments.variables import variables_without_toolkit
from orchestrator.model.environment import Mode
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import JobSpec
from orchestrator.model.lock import Lock

_IN_IMAGE = "/job"
_APPTAINER = ("apptainer", "--quiet", "--nocolor")
_SIF = "image.sif"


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
        return self.table.toolkit.get(target.cuda, self.table.toolkit.get(target.cuda_major))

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
