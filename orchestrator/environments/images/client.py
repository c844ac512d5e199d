"""The connection to one Docker engine, local or over ssh, with its failures put in the farm's terms.

The Docker SDK's own ssh transports either ignore most of that configuration or have no time-outs.
"""

import contextlib
import errno
import os
import shlex
import socket
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import docker
from docker.errors import APIError, DockerException
from docker.utils import kwargs_from_env
from docker.utils.socket import SocketError, frames_iter
from urllib3.exceptions import HTTPError

from orchestrator.environments.tools import complaint, redact
from orchestrator.model.errors import Diagnosis, HostLost, Unavailable

# Never ask for a password, and give up on a silent link after half a minute.
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=10", "ServerAliveCountMax=3")


@contextlib.contextmanager
def archive(
    entries: Mapping[str, Path], scratch: Path, owner: int = 0, leave_out: Collection[str] = ()
) -> Iterator[IO[bytes]]:
    """Readable by all, whatever the caller's umask. `scratch` takes the archive, which /tmp may be too small for."""

    def normalise(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if any(fnmatchcase(entry.name, pattern) for pattern in leave_out):
            return None
        entry.uid = entry.gid = owner
        entry.uname = entry.gname = ""
        entry.mtime = int(entry.mtime)  # a fraction would take a second header for each file
        entry.mode = 0o755 if entry.isdir() or entry.mode & 0o100 else 0o644
        return entry

    with tempfile.TemporaryFile(dir=scratch) as file:
        with tarfile.open(fileobj=file, mode="w") as tar:
            for name, path in entries.items():
                tar.add(path, name, filter=normalise)
        file.seek(0)
        yield file


def in_blocks(file: IO[bytes]) -> Iterator[bytes]:
    """The HTTP client would send a file in pieces of 16 KiB."""
    return iter(lambda: file.read(2**20), b"")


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


class DockerClient:
    def __init__(self, url: str | None) -> None:
        self._url = url
        self._bridge: SshBridge | None = None
        self._clients: dict[int, docker.APIClient] = {}
        self._connecting = threading.Lock()

    @property
    def identity(self) -> str:
        """Tells engines apart, so that builds on one don't wait for those on another."""
        return self._url or ""

    @property
    def hasty_api(self) -> docker.APIClient:
        """For the first greeting and for questions that a survey can't wait long on."""
        return self._client(seconds=20)

    @property
    def api(self) -> docker.APIClient:
        return self._client(seconds=120, version=self.hasty_api.api_version)

    @property
    def patient_api(self) -> docker.APIClient:
        """For calls that copy or build, which may be silent for long."""
        return self._client(seconds=3 * 3600, version=self.hasty_api.api_version)

    @contextlib.contextmanager
    def doing(self, task: str, refusal: type[Unavailable] = HostLost) -> Iterator[None]:
        """`task` completes "can't …". `refusal` is raised where the engine answers with an error."""
        try:
            yield
        except APIError as error:
            raise refusal(f"Docker can't {task}: {complaint(error.explanation or error)}") from error
        except (DockerException, OSError, HTTPError, HTTPException) as error:
            cause = _root_cause(error)
            if isinstance(cause, OSError) and (cause.filename or cause.errno == errno.ENOSPC):
                raise Unavailable(f"can't {task}: {cause}") from error
            raise HostLost(self._describe(cause)) from error

    def find_image(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(self.api.inspect_image(name))  # type: ignore[no-untyped-call]
        except docker.errors.NotFound:
            return None

    def attach(self, container: str) -> "Line":
        return Line(self.api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}))

    def _client(self, seconds: int, version: str = "auto") -> docker.APIClient:
        with self._connecting:
            if seconds not in self._clients:
                self._clients[seconds] = docker.APIClient(timeout=seconds, version=version, **self._address())
            return self._clients[seconds]

    def _address(self) -> dict[str, Any]:
        address: dict[str, Any] = {"base_url": self._url} if self._url else dict(kwargs_from_env())
        if "base_url" not in address:
            address |= docker.ContextAPI.kwargs_from_context()
        url = address.get("base_url") or ""
        if url.startswith("ssh://"):
            try:
                self._bridge = self._bridge or SshBridge(url)
            except ValueError as error:
                raise HostLost(Diagnosis.of(f"{redact(url)}: {error}", "write it like ssh://user@host:22")) from error
            return {"base_url": self._bridge.url}
        return address

    def _describe(self, cause: BaseException) -> str:
        url = self._url or os.environ.get("DOCKER_HOST")
        engine = f"the Docker engine at {redact(url)}" if url else "the Docker engine"
        if isinstance(cause, FileNotFoundError | ConnectionRefusedError):
            return Diagnosis.of(f"{engine} isn't running", "install or start it")
        if isinstance(cause, PermissionError):
            return Diagnosis.of(f"{engine} refuses this user", "add the user to the group docker")
        return f"{engine} doesn't answer: {complaint((self._bridge and self._bridge.complaint()) or cause)}"


class Line:
    """A container's input and output. Its input ends when this closes, as it does when this process dies."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def output(self) -> Iterator[bytes]:
        """Ends alike when the container does and when the link is cut."""
        with contextlib.suppress(OSError, ValueError, SocketError):
            for _, chunk in frames_iter(self._stream, tty=False):  # type: ignore[no-untyped-call]
                yield chunk

    def close(self) -> None:
        # Except over TLS, the SDK hands out a file around the socket, and closing that leaves the socket open.
        connection = getattr(self._stream, "_sock", None) or self._stream
        with contextlib.suppress(OSError, AttributeError):
            connection.shutdown(socket.SHUT_RDWR)
        connection.close()


def _root_cause(error: BaseException) -> BaseException:
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return error
