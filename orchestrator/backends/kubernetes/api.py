"""The calls that the farm makes to one namespace, including those that carry files into a pod and out."""

import contextlib
import io
import json
import os
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from kubernetes import client, config, stream
from urllib3.exceptions import HTTPError
from websocket import WebSocketException

from orchestrator.backends.clusters import passable
from orchestrator.backends.kubernetes.jobs import ATTEMPT_LABEL, CONTAINER
from orchestrator.backends.kubernetes.nodes import Object
from orchestrator.backends.kubernetes.pod import DELIVERED, FOLDER, LAUNCH
from orchestrator.backends.protocol import Attempt
from orchestrator.config.files import path_from
from orchestrator.config.hosts import KubernetesTable
from orchestrator.environments.images.client import in_blocks
from orchestrator.environments.images.layers import image_variables
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.tools import complaint
from orchestrator.model.errors import HostLost, Unavailable
from orchestrator.payload.staging import ENTRY

_SECONDS = 60
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_DENIED, _NOT_FOUND, _EXISTS, _INVALID = 403, 404, 409, (400, 422)
_GAP = b"farm: the kubelet rotated this part of the pod's log away before it was read"
# The input has no end that older servers pass on, so its size is given. A second delivery changes nothing.
_UNPACK = (
    f'if [ -e {DELIVERED} ]; then head -c "$0" >/dev/null; '
    f'else head -c "$0" | tar -xz -C {FOLDER} && touch {DELIVERED}; fi'
)


class PodUnreachable(Exception):
    """The API server may be well, but the pod has just gone or its node doesn't answer."""


class Namespace:
    def __init__(self, table: KubernetesTable, folder: Path) -> None:
        self._table = table
        self._kubeconfig = str(path_from(folder, table.kubeconfig)) if table.kubeconfig else None

    def jobs(self, name: str | None = None) -> list[Object]:
        return self._list("jobs", client.BatchV1Api(self._client).list_namespaced_job, label_selector=_selector(name))

    def pods(self, name: str | None = None) -> list[Object]:
        return self._list("pods", client.CoreV1Api(self._client).list_namespaced_pod, label_selector=_selector(name))

    def nodes(self) -> list[Object]:
        """Empty where the farm's role is only the namespace's."""
        call: Callable[..., Any] = client.CoreV1Api(self._client).list_node
        with _doing("list nodes"):
            try:
                answer = call(_preload_content=False, _request_timeout=_SECONDS)
            except client.ApiException as error:
                if error.status == _DENIED:
                    return []
                raise
            return list(json.loads(answer.data)["items"])

    def objections(self, job: Object) -> str:
        """From a dry run. Pod Security refuses only pods, but warns of a Job that would make one."""
        call: Callable[..., Any] = client.BatchV1Api(self._client).create_namespaced_job
        with _doing("try a job"):
            try:
                answer = call(self._access[1], job, dry_run="All", _preload_content=False, _request_timeout=_SECONDS)
            except client.ApiException as error:
                if error.status in (_DENIED, _NOT_FOUND, *_INVALID):
                    return _words(error)
                raise
            answer.drain_conn()
            return str(answer.headers.get("Warning", ""))

    def refusals(self) -> dict[str, str]:
        """Why the pods of Jobs weren't admitted, by the Job's name."""
        call = client.CoreV1Api(self._client).list_namespaced_event
        events = self._list("events", call, field_selector="reason=FailedCreate,involvedObject.kind=Job")
        return {event["involvedObject"]["name"]: event.get("message", "") for event in events}

    def create_job(self, job: Object) -> None:
        with _doing("create the job"):
            try:
                self._call(client.BatchV1Api(self._client).create_namespaced_job, body=job)
            except client.ApiException as error:
                if error.status in (_DENIED, _NOT_FOUND, *_INVALID):
                    raise Unavailable(f"Kubernetes refused the job: {_words(error)}") from error
                if error.status != _EXISTS:
                    raise

    def delete_job(self, name: str) -> None:
        with _doing("delete the job"):
            try:
                call = client.BatchV1Api(self._client).delete_namespaced_job
                self._call(call, name=name, propagation_policy="Background")
            except client.ApiException as error:
                if error.status != _NOT_FOUND:
                    raise

    def log(self, pod: str, seconds: int | None = None) -> bytes:
        """With `seconds`, only of so many last."""
        call = client.CoreV1Api(self._client).read_namespaced_pod_log
        try:
            return self._call(call, name=pod, container=CONTAINER, since_seconds=seconds)
        except (client.ApiException, HTTPError, OSError) as error:
            raise PodUnreachable(f"can't read the pod's log: {_words(error)}") from error

    def execute(self, pod: str, command: Sequence[str], blocks: Iterable[bytes] = ()) -> None:
        # `stream` changes the client that it is given for a while, so it can't be the one that threads share.
        call = client.CoreV1Api(client.ApiClient(self._access[0])).connect_get_namespaced_pod_exec
        channels = {"stdin": True, "stdout": True, "stderr": True, "tty": False, "_preload_content": False}
        try:
            opened = stream.stream(call, pod, self._access[1], container=CONTAINER, command=list(command), **channels)
            with contextlib.closing(opened) as line:
                line.sock.settimeout(_SECONDS)
                for block in blocks:
                    line.write_stdin(block)
                line.run_forever(timeout=_SECONDS)
                if json.loads(line.read_channel(stream.ws_client.ERROR_CHANNEL) or "{}").get("status") != "Success":
                    raise PodUnreachable(complaint(line.read_all()) or "the pod didn't answer")
        except (client.ApiException, WebSocketException, OSError) as error:
            raise PodUnreachable(_words(error)) from error

    @cached_property
    def _access(self) -> tuple[Any, str]:
        """The client's settings and the namespace's name."""
        table, settings = self._table, client.Configuration()
        settings.retries = 0
        file = self._kubeconfig or os.environ.get("KUBECONFIG")
        try:
            if not (file or table.context) and _OWN_NAMESPACE.exists():
                config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
                return settings, table.namespace or _OWN_NAMESPACE.read_text(encoding="utf-8").strip()
            config.load_kube_config(file, table.context, settings, persist_config=False)  # type: ignore[no-untyped-call]
            contexts, current = config.list_kube_config_contexts(file)  # type: ignore[no-untyped-call]
        except Exception as error:  # The client lets through whatever a wrong file causes in it or in its parser.
            raise HostLost(f"no usable kubeconfig ({complaint(error)}); check [kubernetes] kubeconfig") from error
        chosen = next((context for context in contexts if context["name"] == table.context), current)
        return settings, table.namespace or chosen["context"].get("namespace", "default")

    @cached_property
    def _client(self) -> Any:
        return client.ApiClient(self._access[0])

    def _list(self, kind: str, call: Callable[..., Any], **filters: str) -> list[Object]:
        with _doing(f"list {kind}"):
            return list(json.loads(self._call(call, **filters))["items"])

    def _call(self, call: Callable[..., Any], **arguments: object) -> bytes:
        """The answer as it came: the client's own models take seconds to build for a few hundred pods."""
        answer = call(namespace=self._access[1], _preload_content=False, _request_timeout=_SECONDS, **arguments)
        return bytes(answer.data)


def _selector(name: str | None) -> str:
    return f"{ATTEMPT_LABEL}={name}" if name else ATTEMPT_LABEL


@contextlib.contextmanager
def _doing(task: str) -> Iterator[None]:
    try:
        yield
    except (client.ApiException, HTTPError, OSError) as error:
        raise HostLost(f"Kubernetes can't {task}: {_words(error)}") from error


def _words(error: Exception) -> str:
    with contextlib.suppress(ValueError, TypeError, LookupError):
        return complaint(json.loads(getattr(error, "body", ""))["message"])
    return complaint(getattr(error, "reason", None) or error)


def deliver(namespace: Namespace, pod: str, attempt: Attempt) -> None:
    with tempfile.TemporaryFile(dir=attempt.folder.parent) as packed:
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as files:
            for path in attempt.folder.iterdir():
                files.add(path, path.name)
            launch, entry = _launch(attempt), tarfile.TarInfo(LAUNCH)
            entry.size = len(launch)
            files.addfile(entry, io.BytesIO(launch))
        size = packed.tell()
        packed.seek(0)
        namespace.execute(pod, ["sh", "-c", _UNPACK, str(size)], in_blocks(packed))


def extend_journal(journal: Path, log: bytes, *, is_whole: bool) -> bool:
    """Appends the lines that it lacks. False where `log` is only an end, and begins too late."""
    with journal.open("ab") as file:
        for match in re.finditer(rb"^(\d+) (.*\n)", log, re.M):
            missing, line = int(match[1]) - file.tell(), match[2]
            if missing > 0 and not is_whole:
                return False
            if missing > 0:
                file.write(_GAP.ljust(missing)[: missing - 1] + b"\n")
            file.write(line[max(0, -missing) :])
    return True


def has_gap(journal: Path) -> bool:
    return journal.exists() and _GAP in journal.read_bytes()


def _launch(attempt: Attempt) -> bytes:
    """The passed variables may be secrets, so they are neither in the pod's description nor on this disk."""
    spec = attempt.spec
    variables = image_variables(Target.of(spec.environment), cuda_home=spec.suite.cuda_home)
    variables |= {"HOME": f"{FOLDER}/home", "USER": "farm", **passable(attempt)}
    return json.dumps({"entry": ENTRY, "variables": variables}).encode()
