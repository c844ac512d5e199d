"""A one-node Slurm cluster of the tests' own: munged, slurmctld and slurmd on loopback, with declared GPUs."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.docker_engine import free_port
from tests.support.engines import require
from tests.support.farm import eventually

_SEARCH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
_CONFIGURATION = """\
ClusterName=farm
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=2
JobAcctGatherParams=OverMemoryKill
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2000
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
MinJobAge={min_job_age}
GresTypes=gpu
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 Gres=gpu:h100:2,gpu:l4:1 Features=fast
PartitionName=main Nodes=node Default=YES MaxTime=60 PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
"""
# Slurm ignores a GPU without a device file. Nothing opens these.
_GPUS = "Name=gpu Type=h100 File=/dev/null\nName=gpu Type=h100 File=/dev/zero\nName=gpu Type=l4 File=/dev/full\n"


class SlurmCluster:
    def __init__(self):
        # Short, for the sockets' sake.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.configuration = self.folder / "slurm.conf"
        self._ports = {"controller_port": free_port(), "node_port": free_port()}
        self._daemons = {}

    def start(self):
        folder = self.folder
        self.configure()
        (folder / "gres.conf").write_text(_GPUS)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        for name in ("state", "spool"):
            (folder / name).mkdir()
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._launch("munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        eventually((folder / "munge.sock").exists)
        self._launch("slurmctld", "-D")
        self._launch("slurmd", "-D", "-N", "node")
        self.wait_until_idle()

    def configure(self, min_job_age=300):
        names = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser(), "folder": self.folder}
        self.configuration.write_text(_CONFIGURATION.format(min_job_age=min_job_age, **names, **self._ports))

    @contextlib.contextmanager
    def forgetting(self):
        """Meanwhile, jobs that have ended soon leave squeue."""
        self.configure(min_job_age=2)
        self.command("scontrol", "reconfigure")
        try:
            yield
        finally:
            self.configure()
            self.command("scontrol", "reconfigure")

    def command(self, *words, check=True):
        done = subprocess.run(list(map(str, words)), env=self._variables, capture_output=True, text=True, timeout=120)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def jobs(self, fields="%i", states="PD,R,S,CG,CF"):
        return self.command("squeue", "--noheader", f"--states={states}", f"--format={fields}").splitlines()

    def wait_until_idle(self):
        eventually(lambda: self._check_daemons() and self.command("sinfo", "-ho", "%T", check=False) == "idle\n")

    def clear(self):
        self.command("scancel", f"--user={os.getuid()}")
        self.wait_until_idle()

    def close(self):
        for daemon in reversed(self._daemons.values()):
            daemon.terminate()
            daemon.wait()
        shutil.rmtree(self.folder)

    @property
    def _variables(self):
        return {"PATH": _SEARCH, "SLURM_CONF": str(self.configuration)}

    def _launch(self, name, *options):
        with (self.folder / f"{name}.log").open("ab") as log:
            self._daemons[name] = subprocess.Popen(
                [name, *options], env=self._variables, cwd=self.folder, stdout=log, stderr=log
            )

    def _check_daemons(self):
        for name, daemon in self._daemons.items():
            assert daemon.poll() is None, (self.folder / f"{name}.log").read_text()
        return True


@pytest.fixture(scope="session")
def slurm_session():
    programs = ("munged", "slurmctld", "slurmd", "sbatch")
    require(all(shutil.which(it, path=_SEARCH) for it in programs), "munge, slurmctld, slurmd and slurm-client")
    cluster = SlurmCluster()
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def slurm_cluster(slurm_session, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm_session.configuration))
    yield slurm_session
    slurm_session.clear()
