"""Two real Docker hosts with made-up GPUs: `near` on a socket, and `far` behind an sshd."""

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from uv import find_uv_bin

from orchestrator.environments.resolve.requirements import PAYLOAD_PACKAGES
from tests.support.docker_engine import require_docker
from tests.support.docker_ssh import SshServer
from tests.support.engines import require
from tests.support.farm import Farm
from tests.support.hosts_daemon import Daemon

FAKE_LIBCUDA = Path(__file__).with_name("fake_libcuda.c")
FAKE_NVRTC = "int nvrtcVersion(int *major, int *minor) { *major = 13; *minor = 0; return 0; }"
# With a toolkit of its own, an image needs no CUDA package. With the Python packages, its build needs no network.
TOOLKIT = """
    FROM {base}
    COPY libnvrtc.so.13 libcuda.so.1 /usr/local/cuda/lib64/
    COPY packages /opt/farm/env/lib/python3.12/site-packages
"""
HOST_BASE = """
    FROM toolkit
    RUN printf '#!/bin/sh\\nprintf "{listing}"\\n' > /usr/bin/nvidia-smi && chmod 755 /usr/bin/nvidia-smi
"""
SETTINGS = """
[defaults]
suites = "sample.toml"
mode = "system"
python_version = "3.12"
[build]
toolkit.13.image = "toolkit"
"""


class Hosts:
    def __init__(self, folder, stack, gpus_each, cache):
        self.near, self.far = self.daemons = [Daemon(name, folder / name) for name in ("near", "far")]
        self.gpus = {it.name: [f"GPU-{it.name}-{number}" for number in range(gpus_each)] for it in self.daemons}
        self._folder, self._cache = folder, cache
        for daemon in self.daemons:
            stack.callback(daemon.close)
            daemon.start()
        (folder / "ssh").mkdir()
        self._sshd = stack.enter_context(contextlib.closing(SshServer(folder / "ssh")))
        self._equip()

    def attach(self, farm, more=""):
        """Writes a farm.toml that lists both hosts."""
        farm.variables |= {"PATH": self._sshd.path, "FARM_BASE_IMAGE": "host-base", "FARM_CACHE": self._cache}
        tables = f"""
            [[host]]
            name = "near"
            url = "{self.near.url}"
            [[host]]
            name = "far"
            url = "{self._sshd.url}{self.far.socket}"
        """
        farm.write("farm.toml", SETTINGS + textwrap.dedent(tables) + textwrap.dedent(more))

    def cut_link(self):
        (self._folder / "ssh" / "user.pub").rename(self._folder / "ssh" / "withheld")
        self._sshd.cut_links()

    def mend(self):
        with contextlib.suppress(FileNotFoundError):
            (self._folder / "ssh" / "withheld").rename(self._folder / "ssh" / "user.pub")
        for daemon in self.daemons:
            daemon.start()

    def containers(self):
        return [container for daemon in self.daemons for container in daemon.containers()]

    def _equip(self):
        """The farm builds the jobs' image on one host. The other gets a copy, which is quicker."""
        base = os.environ["FARM_BASE_IMAGE"]
        _copy_images(["docker"], self.near, base)
        context = self._toolkit_context()
        (context / "Dockerfile").write_text(TOOLKIT.format(base=base))
        self.near.docker("build", "--tag", "toolkit", context)
        self._give_gpus(self.near)
        builder = Farm(self._folder)
        self.attach(builder)
        builder.write_suite("")
        (built,) = builder.document("build", "--host", "near")["builds"]
        _copy_images(["docker", "--host", self.near.url], self.far, "toolkit", f"cuda-farm:{built['lock']}")
        self._give_gpus(self.far)

    def _toolkit_context(self):
        context = self._folder / "toolkit"
        context.mkdir()
        (context / "nvrtc.c").write_text(FAKE_NVRTC)
        for source, library in ((context / "nvrtc.c", "libnvrtc.so.13"), (FAKE_LIBCUDA, "libcuda.so.1")):
            options = ["-shared", "-fPIC", f"-Wl,-soname,{library}", "-o", context / library]
            subprocess.run(["gcc", *options, source], check=True)
        install = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable, "--python-version", "3.12"]
        subprocess.run([*install, "--target", context / "packages", *PAYLOAD_PACKAGES], check=True)
        return context

    def _give_gpus(self, daemon):
        listing = "".join(f"{gpu}, NVIDIA Fake, 8192, 580.65.06\\\\n" for gpu in self.gpus[daemon.name])
        dockerfile = HOST_BASE.format(listing=listing)
        daemon.docker("build", "--network=none", "--tag", "host-base", "-", input=dockerfile.encode())


def _copy_images(source, daemon, *images):
    with subprocess.Popen([*source, "save", *images], stdout=subprocess.PIPE) as saving:
        daemon.docker("load", stdin=saving.stdout)


@contextlib.contextmanager
def two_hosts(gpus_each, cache):
    require_docker()
    require(shutil.which("gcc"), "gcc")
    with contextlib.ExitStack() as stack:
        # Not under pytest's folder, whose name is too long for a socket's.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="farm-hosts-")))
        yield Hosts(folder, stack, gpus_each, cache)


def write_gpu_suite(farm, tests, jobs=1):
    """Returns the choices that make so many jobs of it."""
    farm.write_suite(tests)
    variants = [f"v{number}" for number in range(jobs)]
    suite = (farm.folder / "sample.toml").read_text().replace("gpus = 0", "gpus = 1")
    farm.write("sample.toml", suite + "".join(f"\n[variants.{name}]" for name in variants))
    return "--variant", ",".join(variants)


def gpus_shared(jobs):
    """The GPUs on which two attempts' times overlap."""
    attempts = [attempt for job in jobs for attempt in job["attempts"]]
    spans = sorted((gpu, it["started_at"], it["ended_at"]) for it in attempts for gpu in it["gpus"])
    return {one[0] for one, other in itertools.pairwise(spans) if one[0] == other[0] and other[1] < one[2]}
