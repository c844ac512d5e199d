"""The connection to one Docker engine, made on first use, with its failures put in the farm's terms."""

import contextlib
import errno
import os
import socket
import threading
from collections.abc import Iterator
from http.client import HTTPException
from typing import Any

import docker
from docker.errors import APIError, DockerException
from docker.utils import kwargs_from_env
from docker.utils.socket import SocketError, frames_iter
from urllib3.exceptions import HTTPError

from orchestrator.environments.redaction import complaint, redact
from orchestrator.environments.ssh_bridge import SshBridge
from orchestrator.model.errors import HostLost, Unavailable


class Engine:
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
                raise HostLost(f"{redact(url)}: {error}; write it like ssh://user@host:22") from error
            return {"base_url": self._bridge.url}
        return address

    def _describe(self, cause: BaseException) -> str:
        url = self._url or os.environ.get("DOCKER_HOST")
        engine = f"the Docker engine at {redact(url)}" if url else "the Docker engine"
        if isinstance(cause, FileNotFoundError | ConnectionRefusedError):
            return f"{engine} isn't running; install or start it"
        if isinstance(cause, PermissionError):
            return f"{engine} refuses this user; add the user to the group docker"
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
