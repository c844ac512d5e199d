"""Runs jobs as Kubernetes Jobs, each named as its attempt. Inputs and results travel through the API server."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from orchestrator.backends.clusters import common_driver, gpus_on_offer, model_for
from orchestrator.backends.kubernetes.api import Namespace, PodUnreachable, deliver, extend_journal, has_gap
from orchestrator.backends.kubernetes.jobs import (
    ALLOW_CAPABILITIES,
    ATTEMPT_LABEL,
    ApiView,
    job_for,
    objects_to_capabilities,
    state_at_end,
    state_before_start,
    trial_job,
)
from orchestrator.backends.kubernetes.nodes import gpu_models
from orchestrator.backends.protocol import CAPABILITIES, Attempt, Backend, Phase, Say, State
from orchestrator.config.hosts import KubernetesGpu
from orchestrator.config.settings import Config
from orchestrator.environments.images.layers import provide_image
from orchestrator.model.errors import BadInput, HostLost, Unavailable
from orchestrator.model.hosts import Host
from orchestrator.model.job import JobSpec, Lock

_CALLS_AT_ONCE = 4
_END_SECONDS = 120
_STOP_SECONDS = 30
_LOG_OVERLAP_SECONDS = 10
_UNREACHABLE_SECONDS = 300
_ROTATED = "the kubelet rotated its log before it was read; raise containerLogMaxSize, or use `farm resume`"
_WITHOUT_CAPABILITIES = (
    f"the namespace objects to {' and '.join(CAPABILITIES)}, so pods go without, and tests of pinned memory pools and"
    f" CUDA IPC may fail or skip; {ALLOW_CAPABILITIES}"
)


@dataclass
class _Contact:
    """What this process has had to do with an attempt's pod. A new process does without."""

    delivered: bool = False
    read_at: float | None = None
    unreachable_since: float | None = None
    ended: bool = False

    def out_of_reach(self, error: PodUnreachable) -> State:
        self.unreachable_since = self.unreachable_since or time.monotonic()
        if time.monotonic() < self.unreachable_since + _UNREACHABLE_SECONDS:
            return State(Phase.RUNNING, f"its pod is out of reach ({error})")
        # A node that is cut off may run on, but nothing that it finds can get into the journal any more.
        self.ended = True
        return State(Phase.LOST, f"its pod was out of reach ({error})")


def hosts(config: Config) -> dict[str, Backend]:
    return {"kubernetes": KubernetesBackend(config)}


class KubernetesBackend(Backend):
    def __init__(self, config: Config) -> None:
        if not (table := config.settings.kubernetes):
            raise BadInput("farm.toml has no [kubernetes] table; add one, with registry set to a repository for images")
        self._config, self._table = config, table
        self._namespace = Namespace(table, config.folder)
        self._contacts: dict[str, _Contact] = {}
        self._models: list[KubernetesGpu] | None = None
        self._capabilities: Sequence[str] | None = table.capabilities

    def survey(self) -> Host:
        # Nodes may be hidden from the farm. Jobs mustn't be.
        self._namespace.jobs()
        models = self._models = gpu_models(self._table, self._namespace.nodes())
        gpus = gpus_on_offer(models)
        return Host(
            name="kubernetes",
            backend="kubernetes",
            platform=self._table.platform,
            cores=self._table.cores,
            gpus=gpus,
            driver=common_driver(models),
            labels=self._table.labels,
            no_gpu_reason=None if gpus else "farm.toml declares no GPU; add a [[kubernetes.gpu]] table",
        )

    def prepare(self, spec: JobSpec, lock: Lock | None, say: Say) -> Lock:
        if spec.interpreter:
            raise Unavailable("--python names an interpreter of this machine; use it with --backend native")
        lock = provide_image(self._table.registry, spec, lock, self._config, say)
        if spec.gpus and self._table.capabilities is None and not self._allowed_capabilities():
            return lock.model_copy(update={"notes": (*lock.notes, _WITHOUT_CAPABILITIES)})
        return lock

    def start(self, attempt: Attempt) -> None:
        (attempt.folder / "home").mkdir(exist_ok=True)
        attempt.journal.touch()
        spec, table = attempt.spec, self._table
        gpu = model_for(spec, self._models or gpu_models(table, self._namespace.nodes())) if spec.gpus else None
        self._namespace.create_job(job_for(attempt, table, gpu, self._allowed_capabilities() if gpu else ()))

    def poll(self, attempts: Sequence[Attempt]) -> dict[str, State]:
        seen = self._views()
        views = [seen.get(attempt.name, ApiView()) for attempt in attempts]
        refusals = self._namespace.refusals() if any(not (it.pod or it.is_over) for it in views) else {}
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
            states = threads.map(self._state, attempts, views, [refusals.get(it.name) for it in attempts])
            return dict(zip([attempt.name for attempt in attempts], states, strict=True))

    def stop(self, attempt: Attempt) -> None:
        """Deleting a pod takes its log along, so the payload is first asked to end."""
        name = attempt.name
        if (view := self._view(name)).is_running:
            with suppress(PodUnreachable):
                self._namespace.execute(view.pod_name, ["sh", "-c", "kill 1"])
            _wait_until(lambda: not self._view(name).is_running, _STOP_SECONDS)
        if view.has_log:
            with suppress(PodUnreachable):
                self._read_log(attempt, view, whole=True)
        self.remove(name)

    def remove(self, name: str) -> None:
        self._namespace.delete_job(name)
        if self._contacts.pop(name, _Contact()).ended:
            return
        if not _wait_until(lambda: all(ApiView(pod=pod).is_over for pod in self._namespace.pods(name)), _END_SECONDS):
            raise HostLost(f"the pod of {name} doesn't end; its node may be out of reach")

    def names(self, prefix: str) -> list[str]:
        return sorted(name for job in self._namespace.jobs() if (name := job["metadata"]["name"]).startswith(prefix))

    def _allowed_capabilities(self) -> Sequence[str]:
        if self._capabilities is None:
            objections = self._namespace.objections(trial_job(self._table, CAPABILITIES))
            self._capabilities = () if objects_to_capabilities(objections) else CAPABILITIES
        return self._capabilities

    def _views(self, name: str | None = None) -> dict[str, ApiView]:
        jobs, pods = (
            {item["metadata"]["labels"][ATTEMPT_LABEL]: item for item in items}
            for items in (self._namespace.jobs(name), self._namespace.pods(name))
        )
        return {name: ApiView(jobs.get(name), pods.get(name)) for name in jobs | pods}

    def _view(self, name: str) -> ApiView:
        return self._views(name).get(name, ApiView())

    def _state(self, attempt: Attempt, view: ApiView, refusal: str | None) -> State:
        contact = self._contacts.setdefault(attempt.name, _Contact())
        try:
            self._exchange(attempt, view, contact)
            contact.unreachable_since = None
        except PodUnreachable as error:
            # An eviction takes the log along, so there is nothing to wait for.
            if not (view.is_over and view.eviction):
                return contact.out_of_reach(error)
        if view.is_over:
            contact.ended = True
            state = state_at_end(view, attempt.journal)
            return State(state.phase, state.detail or _ROTATED) if has_gap(attempt.journal) else state
        if view.has_log:
            return State(Phase.RUNNING, f"pod {view.pod_name}")
        if refusal and not view.pod and self._table.capabilities is None and objects_to_capabilities(refusal):
            # A policy that gave the dry run no warning.
            self._capabilities = ()
            return State(Phase.LOST, _WITHOUT_CAPABILITIES)
        return state_before_start(view, refusal, datetime.now(UTC), self._table.pending_seconds)

    def _exchange(self, attempt: Attempt, view: ApiView, contact: _Contact) -> None:
        if view.has_log:
            self._read_log(attempt, view, whole=view.is_over)
        if view.is_running and not (contact.delivered or attempt.journal.stat().st_size):
            deliver(self._namespace, view.pod_name, attempt)
            contact.delivered = True

    def _read_log(self, attempt: Attempt, view: ApiView, *, whole: bool) -> None:
        contact, now = self._contacts.setdefault(attempt.name, _Contact()), time.monotonic()
        recent = None if whole or contact.read_at is None else int(now - contact.read_at) + _LOG_OVERLAP_SECONDS
        if not extend_journal(attempt.journal, self._namespace.log(view.pod_name, recent), is_whole=recent is None):
            extend_journal(attempt.journal, self._namespace.log(view.pod_name), is_whole=True)
        contact.read_at = now


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True
