import os
import shutil
import textwrap

import pytest

from tests.support.docker_engine import shared_cache  # noqa: F401
from tests.support.farm import Farm, eventually
from tests.support.slurm_cluster import slurm_cluster, slurm_session  # noqa: F401

# The second test waits until the file `go` exists. Each notes that it began.
GATED = """
import os, pathlib, time

GATE = pathlib.Path(os.environ["GATE"])

def began(name):
    with open(GATE / "began", "a") as file:
        print(name, file=file)

def test_first():
    began("first")

def test_second():
    began("second")
    while not (GATE / "go").exists():
        time.sleep(0.1)
"""


class SlurmFarm(Farm):
    """A farm whose calls of Slurm's commands are noted."""

    def __init__(self, folder):
        super().__init__(folder)
        self.shared = folder / "shared %j 'disk'"
        self.variables["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self.write("calls", "")
        self.write("began", "")
        for name in ("sbatch", "squeue", "sacct", "scancel"):
            self.wrap(name)
        self.configure()
        self.spawned = []

    def spawn(self, *words):
        self.spawned.append(super().spawn(*words))
        return self.spawned[-1]

    @property
    def sample_choices(self):
        return *super().sample_choices, "--backend", "slurm"

    def wrap(self, name, first=""):
        script = f'#!/bin/sh\necho {name} >> {self.folder}/calls\n{first}\nexec {shutil.which(name)} "$@"\n'
        self.write(f"bin/{name}", script).chmod(0o755)

    def calls(self, name):
        return (self.folder / "calls").read_text().split().count(name)

    def configure(self, settings="", poll_seconds=0.3):
        head = f'[defaults]\nbackend = "slurm"\n[slurm]\nfolder = "{self.shared}"\npoll_seconds = {poll_seconds}\n'
        self.write("farm.toml", head + textwrap.dedent(settings))

    def write_gated(self):
        self.write_suite(GATED, f'workers = 0\n[env]\nGATE = "{self.folder}"\nPYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"')

    def start_gated(self):
        self.write_gated()
        process = self.spawn("run", *self.sample_choices)
        eventually(lambda: "second" in self.began or process.poll() is not None)
        assert process.poll() is None, process.communicate()
        eventually(lambda: any("passed" in it.read_text() for it in self.shared.glob("attempts/*/journal.jsonl")))
        return process

    @property
    def began(self):
        return (self.folder / "began").read_text().split()

    def open_gate(self):
        self.write("go", "")

    def finish(self, process, expect):
        output = "".join(process.communicate(timeout=300))
        assert process.returncode == expect, output
        return output

    @property
    def leftovers(self):
        return [*self.shared.glob("attempts/*"), *self.home.glob("work/*")]


@pytest.fixture
def farm(slurm_cluster, tmp_path):  # noqa: F811
    farm = SlurmFarm(tmp_path)
    yield farm
    for process in farm.spawned:
        process.kill()
