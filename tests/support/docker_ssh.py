"""An sshd on loopback, in front of this machine's Docker engine."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
from pathlib import Path

import psutil

from tests.support.docker_engine import free_port
from tests.support.engines import require
from tests.support.farm import eventually


class SshServer:
    """`path` starts with an `ssh` that holds this server's key and ignores the user's own configuration."""

    def __init__(self, folder):
        sshd, ssh = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin"), shutil.which("ssh")
        require(sshd and ssh, "openssh-server")
        self.port = free_port()
        self.url = f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}"
        self.path = f"{folder}{os.pathsep}{os.environ['PATH']}"
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "known").write_text(f"[127.0.0.1]:{self.port} {(folder / 'host.pub').read_text()}")
        options = (
            f"-F /dev/null -i {folder}/user -o UserKnownHostsFile={folder}/known -o KexAlgorithms=curve25519-sha256"
        )
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {ssh} {options} "$@"\n')
        (folder / "ssh").chmod(0o755)
        (folder / "sshd.conf").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            f"PidFile none\nStrictModes no\nPasswordAuthentication no\nUsePAM no\n"
            f"SetEnv HOME={folder} PATH={os.environ['PATH']} DOCKER_HOST={os.environ.get('DOCKER_HOST', '')}\n"
        )
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self._process = subprocess.Popen([sshd, "-D", "-f", folder / "sshd.conf", "-E", folder / "sshd.log"])
        eventually(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def cut_links(self):
        for session in psutil.Process(self._process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                session.kill()

    def close(self):
        if self._process.poll() is None:
            self.cut_links()
            self._process.kill()
            self._process.wait()
