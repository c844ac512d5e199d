"""The Kubernetes Job of an attempt: its manifest, and what its status means."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from orchestrator.backends.kubernetes import pod
from orchestrator.backends.kubernetes.nodes import Object, affinity, node_selector
from orchestrator.backends.kubernetes.pod import NO_INPUTS
from orchestrator.backends.protocol import ANY_DRIVER, CAPABILITIES, Attempt, Phase, State, state_after
from orchestrator.config.hosts import KubernetesGpu, KubernetesTable
from orchestrator.environments.images.layers import image_reference
from orchestrator.environments.toolkit.layout import IMAGE_PREFIX
from orchestrator.environments.tools import complaint

ATTEMPT_LABEL = "cuda-farm/attempt"
CONTAINER = "payload"

_PULL_SECONDS = 1800
_KEPT_SECONDS = 7 * 24 * 3600
"""The farm deletes a Job once it has its results. This is for a farm that never comes back."""
_FAILED_PULLS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "RegistryUnavailable", "ImageInspectError")
_FAILED_STARTS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError", "StartError")
# The Job's controller tries again, and a burst that races for one quota meets the second.
_PASSING_REFUSALS = ("exceeded quota", "Operation cannot be fulfilled", "status unknown for quota", "failed calling")
ALLOW_CAPABILITIES = (
    "label the namespace pod-security.kubernetes.io/enforce=privileged, or set [kubernetes] capabilities = []"
)
_PULL_FIX = "push the image with `farm build --push`, or check [kubernetes] registry and pull_secrets"


def job_for(attempt: Attempt, table: KubernetesTable, gpu: KubernetesGpu | None, capabilities: Sequence[str]) -> Object:
    spec = attempt.spec
    metadata = {
        "labels": {ATTEMPT_LABEL: attempt.name, "app.kubernetes.io/managed-by": "cuda-farm"},
        "annotations": {"cuda-farm/job": f"{spec.suite.name} in {spec.environment.name}"},
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": attempt.name, **metadata},
        "spec": {
            # A second pod would run every test again. The farm's own retry runs only those without an outcome.
            "backoffLimit": 0,
            # This leaves word of an eviction on the Job, which outlasts the pod.
            "podFailurePolicy": {"rules": [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": metadata, "spec": _pod(attempt, table, gpu, capabilities)},
        },
    }


def trial_job(table: KubernetesTable, capabilities: Sequence[str]) -> Object:
    """For a dry run, to learn what the namespace says to the capabilities."""
    container = {"name": CONTAINER, "image": table.registry, "securityContext": _container_security(capabilities)}
    pod = {"restartPolicy": "Never", "securityContext": _pod_security(table), "containers": [container]}
    metadata = {"generateName": "farm-trial-"}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}}}


def _pod(attempt: Attempt, table: KubernetesTable, gpu: KubernetesGpu | None, capabilities: Sequence[str]) -> Object:
    spec = attempt.spec
    limits = ({gpu.resource: str(spec.gpus)} if gpu else {}) | ({"memory": table.memory} if table.memory else {})
    return {
        "restartPolicy": "Never",
        # The pod's and not the Job's, which would count the wait for a node and delete the pod with its log.
        "activeDeadlineSeconds": table.deadline_seconds or int(spec.suite.pytest.job_timeout) + _PULL_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "nodeSelector": node_selector(table, gpu),
        "affinity": affinity(table, gpu, spec.environment.cuda_major) if gpu else None,
        "tolerations": [toleration.model_dump(exclude_none=True) for toleration in table.tolerations],
        "imagePullSecrets": [{"name": name} for name in table.pull_secrets],
        "runtimeClassName": table.runtime_class if gpu else None,
        "securityContext": _pod_security(table),
        "volumes": [{"name": "job", "emptyDir": {}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}],
        "containers": [_container(attempt, table, limits, capabilities)],
    }


def _container(attempt: Attempt, table: KubernetesTable, limits: dict[str, str], capabilities: Sequence[str]) -> Object:
    # NVIDIA's images ask for every GPU, and get them where NVIDIA's runtime is the default.
    variables = ANY_DRIVER if attempt.spec.gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}
    return {
        "name": CONTAINER,
        "image": image_reference(table.registry, attempt.spec, attempt.lock),
        # A tag is pushed again when its base image has changed.
        "imagePullPolicy": "Always",
        "command": [f"{IMAGE_PREFIX}/bin/python", "-Ic", Path(pod.__file__).read_text(encoding="utf-8")],
        "workingDir": pod.FOLDER,
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "resources": {"requests": {"cpu": str(attempt.cores)}, "limits": limits},
        "securityContext": _container_security(capabilities),
        "volumeMounts": [{"name": "job", "mountPath": pod.FOLDER}, {"name": "shm", "mountPath": "/dev/shm"}],
    }


def _pod_security(table: KubernetesTable) -> Object:
    user = {"runAsNonRoot": True, "runAsUser": table.user, "runAsGroup": table.user}
    return user | {"seccompProfile": {"type": "RuntimeDefault"}}


def _container_security(capabilities: Sequence[str]) -> Object:
    return {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"], "add": list(capabilities)}}


@dataclass(frozen=True)
class ApiView:
    """An attempt as the API server shows it."""

    job: Object | None = None
    pod: Object | None = None

    @property
    def pod_name(self) -> str:
        return str((self.pod or {})["metadata"]["name"])

    @property
    def status(self) -> Object:
        return dict((self.pod or {}).get("status", {}))

    @property
    def container(self) -> Object:
        """Its one key is `waiting`, `running` or `terminated`."""
        return next((it["state"] for it in self.status.get("containerStatuses", ()) if it["name"] == CONTAINER), {})

    @property
    def is_running(self) -> bool:
        return "running" in self.container and not self.is_over

    @property
    def has_log(self) -> bool:
        return "running" in self.container or bool(self.container.get("terminated", {}).get("containerID"))

    @property
    def is_over(self) -> bool:
        if self.pod:
            return self.status.get("phase") in ("Succeeded", "Failed")
        return not self.job or any(_condition(self.job, kind) for kind in ("Complete", "Failed"))

    @property
    def eviction(self) -> str | None:
        if self.status.get("reason") == "Evicted":
            return _told(self.status)
        if condition := _condition(self.pod, "DisruptionTarget"):
            return _told(condition)
        return "DisruptionTarget" if _condition(self.job, "Failed").get("reason") == "PodFailurePolicy" else None


def objects_to_capabilities(words: str) -> bool:
    return any(word in words for word in ("capabilit", *CAPABILITIES))


def state_before_start(view: ApiView, refusal: str | None, now: datetime, pending_seconds: float) -> State:
    """`refusal` is why the Job's pod wasn't admitted. Its event stays after a later pod has got in."""
    refusal = None if view.pod else refusal
    waiting = view.container.get("waiting", {})
    reason, told = waiting.get("reason"), _told(waiting)
    # The kubelet's own limit on pulls refuses some of a burst, and lets them through later.
    if reason in _FAILED_PULLS and "QPS exceeded" not in told:
        return State(Phase.LOST, f"its image can't be pulled ({told}); {_PULL_FIX}")
    if reason in _FAILED_STARTS:
        return State(Phase.LOST, f"its container can't start ({told})")
    if refusal and not any(words in refusal for words in _PASSING_REFUSALS):
        fix = f"; {ALLOW_CAPABILITIES}" if objects_to_capabilities(refusal) else ""
        return State(Phase.ENDED, f"its pod isn't admitted ({complaint(refusal)}){fix}")
    unplaced = _condition(view.pod, "PodScheduled", "False")
    if not (refusal or unplaced):
        return State(Phase.WAITING, "its pod is starting")
    why = _told(unplaced) if unplaced else complaint(refusal)
    created = datetime.fromisoformat((view.job or view.pod or {})["metadata"]["creationTimestamp"])
    if (now - created).total_seconds() > pending_seconds:
        return State(Phase.ENDED, f"its pod got no node within [kubernetes] pending_seconds ({why})")
    return State(Phase.WAITING, f"its pod is waiting ({why})")


def state_at_end(view: ApiView, journal: Path) -> State:
    ended = view.container.get("terminated", {})
    if ended.get("reason") == "OOMKilled":
        return State(Phase.ENDED, "it was killed for using too much memory (OOMKilled); raise [kubernetes] memory")
    if state_after(None, journal).phase is Phase.ENDED:
        return State(Phase.ENDED)
    if view.status.get("reason") == "DeadlineExceeded":
        return State(
            Phase.ENDED, "its pod reached its deadline (DeadlineExceeded); raise [kubernetes] deadline_seconds"
        )
    if view.eviction:
        return State(Phase.LOST, f"its pod was evicted ({view.eviction})")
    if not view.pod:
        return State(Phase.LOST, "its pod is gone")
    if ended.get("reason") in _FAILED_STARTS or not ended:
        return State(Phase.LOST, f"its pod failed ({_told(ended or view.status)})")
    if ended["exitCode"] == NO_INPUTS:
        return State(Phase.LOST, "its pod gave up waiting for its files")
    return state_after(ended["exitCode"], journal)


def _condition(subject: Object | None, kind: str, status: str = "True") -> Object:
    conditions = (subject or {}).get("status", {}).get("conditions", ())
    return next((it for it in conditions if (it["type"], it["status"]) == (kind, status)), {})


def _told(status: Object) -> str:
    return complaint(": ".join(filter(None, [status.get("reason"), status.get("message")])))
