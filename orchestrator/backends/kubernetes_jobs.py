"""Writes the Job of an attempt."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.backends import kubernetes_pod
from orchestrator.backends.containers import ANY_DRIVER
from orchestrator.backends.kubernetes_nodes import Object, affinity, node_selector
from orchestrator.backends.protocol import Attempt
from orchestrator.config.kubernetes import KubernetesGpu, KubernetesTable
from orchestrator.environments.layout import IMAGE_PREFIX
from orchestrator.environments.registry import image_reference

ATTEMPT_LABEL = "cuda-farm/attempt"
CONTAINER = "payload"

_PULL_SECONDS = 1800
_KEPT_SECONDS = 7 * 24 * 3600
"""The farm deletes a Job once it has its results. This is for a farm that never comes back."""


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
        "command": [f"{IMAGE_PREFIX}/bin/python", "-Ic", Path(kubernetes_pod.__file__).read_text(encoding="utf-8")],
        "workingDir": kubernetes_pod.FOLDER,
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "resources": {"requests": {"cpu": str(attempt.cores)}, "limits": limits},
        "securityContext": _container_security(capabilities),
        "volumeMounts": [{"name": "job", "mountPath": kubernetes_pod.FOLDER}, {"name": "shm", "mountPath": "/dev/shm"}],
    }


def _pod_security(table: KubernetesTable) -> Object:
    user = {"runAsNonRoot": True, "runAsUser": table.user, "runAsGroup": table.user}
    return user | {"seccompProfile": {"type": "RuntimeDefault"}}


def _container_security(capabilities: Sequence[str]) -> Object:
    return {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"], "add": list(capabilities)}}
