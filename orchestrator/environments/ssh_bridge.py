"""Offers a remote Docker engine on a local socket, through the system's ssh and the user's ssh configuration.

The Docker SDK's own ssh transports either ignore most of that configuration or have no time-outs.
"""

import shlex
import socket
import subprocess
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

# Never ask for a password, and give up on a silent link after half a minute.
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=10", "ServerAliveCountMax=3")


def ssh_command(url: str) -> list[str]:
    parts = urlsplit(url)
    options = [word for option in _OPTIONS for word in ("-o", option)]
    user = ["-l", parts.username] if parts.username else []
    port = ["-p", str(parts.port)] if parts.port else []
    engine = ["--host", shlex.quote(f"unix://{parts.path}")] if parts.path.strip("/") else []
    return ["ssh", "-T", *options, *user, *port, "--", parts.hostname or "", "docker", *engine, "system", "dial-stdio"]


class SshBridge:
    """One ssh for each connection. It ends with that connection, and so with this process."""

    def __init__(self, url: str) -> None:
        self._command = ssh_command(url)
        self._folder = tempfile.TemporaryDirectory(prefix="farm-ssh-")
        self._errors = Path(self._folder.name, "errors")
        self._errors.touch()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{self._folder.name}/docker.sock")
        self._listener.listen(64)
        self.url = f"unix://{self._folder.name}/docker.sock"
        threading.Thread(target=self._accept, daemon=True).start()

    def complaint(self) -> str:
        """What ssh said last, if it said anything since the last call."""
        said = self._errors.read_text(errors="replace").strip()
        self._errors.write_text("")
        return said.rpartition("\n")[2]

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            threading.Thread(target=self._carry, args=(connection,), daemon=True).start()

    def _carry(self, connection: socket.socket) -> None:
        with connection, self._errors.open("a") as errors:
            link = connection.fileno()
            try:
                # A session of its own spares it the terminal's Ctrl-C, after which the farm still has to clean up.
                ssh = subprocess.Popen(self._command, stdin=link, stdout=link, stderr=errors, start_new_session=True)
            except OSError as error:
                print(f"can't run ssh: {error.strerror}", file=errors)
                return
        ssh.wait()
