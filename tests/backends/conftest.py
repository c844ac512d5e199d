"""The engines under test. A new one joins with a fixture that returns a `Rig`, and its name in `ENGINES`."""

import contextlib
import json
import os
import signal
import sys
import textwrap
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psutil
import pytest

from orchestrator.backends.docker.backend import DockerBackend
from orchestrator.backends.kubernetes.backend import KubernetesBackend
from orchestrator.backends.native.backend import NativeBackend
from orchestrator.backends.protocol import Attempt, Phase
from orchestrator.backends.slurm.backend import SlurmBackend
from orchestrator.config.hosts import HostTable
from orchestrator.ingest.journal import JournalReader
from orchestrator.model.job import JobSpec
from orchestrator.payload.order import Order
from orchestrator.payload.staging import ENTRY, stage
from tests.support.docker_engine import config_in, docker, quiet, require_docker, shared_cache, spec_for  # noqa: F401
from tests.support.docker_ssh import SshServer
from tests.support.farm import eventually
from tests.support.kubernetes_cluster import kubernetes_cluster  # noqa: F401
from tests.support.slurm_cluster import slurm_cluster, slurm_session  # noqa: F401

ENGINES = [
    "native",
    pytest.param("local_docker", marks=[pytest.mark.docker, pytest.mark.indexes]),
    pytest.param("ssh_docker", marks=[pytest.mark.docker, pytest.mark.indexes]),
    pytest.param("slurm", marks=pytest.mark.slurm),
    pytest.param("kubernetes", marks=[pytest.mark.kubernetes, pytest.mark.docker, pytest.mark.indexes]),
]


@dataclass
class Rig:
    connect: Callable
    """Makes a new backend object for the host. It can be pickled."""
    spec: JobSpec
    folder: Path
    kill: Callable
    """Kills an attempt's payload behind the backend's back."""
    is_alive: Callable
    """Whether any process of an attempt lives, asked behind the backend's back."""
    prefix: str = field(default_factory=lambda: f"farm-{uuid.uuid4().hex[:8]}-")

    ENDLESS = """
    import subprocess, sys, time

    def test_quick(): pass

    def test_endless():
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
        time.sleep(600)
    """

    def __post_init__(self):
        self.backend = self.connect()

    def stage(self, tests, **fields):
        folder = self.folder / "work" / f"{self.prefix}{uuid.uuid4().hex[:6]}"
        stage(folder, Order(args=["test_sample.py"], workers=0))
        (folder / "source/test_sample.py").write_text(textwrap.dedent(tests))
        return Attempt(folder.name, folder, self.spec, self.backend.prepare(self.spec, None, quiet), **fields)

    def run(self, tests, **fields):
        attempt = self.stage(tests, **fields)
        self.backend.start(attempt)
        return attempt, self.wait(attempt)

    def start_endless(self):
        attempt = self.stage(self.ENDLESS)
        self.backend.start(attempt)
        eventually(lambda: self.state(attempt).phase is Phase.RUNNING and "passed" in attempt.journal.read_text())
        return attempt

    def state(self, attempt, backend=None):
        return (backend or self.backend).poll([attempt])[attempt.name]

    def wait(self, attempt, backend=None):
        over = (Phase.ENDED, Phase.LOST)
        return eventually(lambda: (state := self.state(attempt, backend)).phase in over and state)

    def outcomes(self, attempt):
        return {
            result.id.rpartition("::")[2]: result.outcome
            for result in JournalReader(attempt.journal).finish().account.results
        }

    def last_line(self, attempt):
        return json.loads(attempt.journal.read_text().splitlines()[-1])

    def clean_up(self):
        backend = self.connect()
        for name in backend.names(self.prefix):
            backend.remove(name)


@pytest.fixture(params=ENGINES)
def rig(request):
    return request.getfixturevalue(request.param)


def _rig(request, *arguments):
    rig = Rig(*arguments)
    request.addfinalizer(rig.clean_up)
    return rig


def _processes_in(attempt):
    return _processes_under(attempt.folder)


def _processes_under(folder):
    everyone = psutil.process_iter(["cwd", "cmdline"])
    return [process for process in everyone if Path(process.info["cwd"] or "/").is_relative_to(folder)]


@pytest.fixture
def native(request, tmp_path):
    def kill(attempt):
        (payload,) = [process for process in _processes_in(attempt) if "--lifeline" in process.info["cmdline"]]
        os.kill(payload.pid, signal.SIGKILL)

    spec = spec_for(None, None, interpreter=Path(sys.executable))
    return _rig(request, partial(NativeBackend, config_in(tmp_path)), spec, tmp_path, kill, _processes_in)


def _docker_rig(request, folder, url):
    require_docker()
    request.getfixturevalue("shared_cache")
    connect = partial(DockerBackend, config_in(folder), HostTable(name="box", url=url))

    def is_alive(attempt):
        return docker("ps", "--quiet", "--filter", f"name={attempt.name}")

    return _rig(request, connect, spec_for(), folder, lambda attempt: docker("kill", attempt.name), is_alive)


@pytest.fixture
def local_docker(request, tmp_path):
    return _docker_rig(request, tmp_path, None)


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch):
    require_docker()
    server = SshServer(tmp_path_factory.mktemp("sshd"))
    monkeypatch.setenv("PATH", server.path)
    yield server
    server.close()


@pytest.fixture
def ssh_docker(request, tmp_path, sshd):
    return _docker_rig(request, tmp_path, sshd.url)


@pytest.fixture
def slurm(request, tmp_path):
    request.getfixturevalue("slurm_cluster")

    def processes(attempt):
        return _processes_under(tmp_path / "shared/attempts" / attempt.name)

    def kill(attempt):
        # All of them, as a cgroup would end them: this cluster follows a job's processes only by their parents.
        for process in processes(attempt):
            with contextlib.suppress(psutil.NoSuchProcess):
                if "slurmstepd" not in process.name():
                    process.kill()

    connect = partial(SlurmBackend, config_in(tmp_path, slurm={"folder": "shared", "poll_seconds": 0.2}))
    return _rig(request, connect, spec_for(None, None, interpreter=Path(sys.executable)), tmp_path, kill, processes)


@pytest.fixture
def kubernetes(request, tmp_path):
    cluster = request.getfixturevalue("kubernetes_cluster")
    request.getfixturevalue("shared_cache")
    table = {"kubeconfig": cluster.kubeconfig, "registry": f"{cluster.registry.address}/farm"}

    def kill(attempt):
        (payload,) = [process for process in cluster.processes() if process.cmdline()[1:] == [ENTRY]]
        payload.kill()

    connect = partial(KubernetesBackend, config_in(tmp_path, kubernetes=table))
    return _rig(request, connect, spec_for(), tmp_path, kill, lambda attempt: cluster.processes())
