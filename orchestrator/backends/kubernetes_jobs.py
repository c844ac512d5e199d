"""Writes the Job of an attempt."""

from pathlib import Path
from typing import Any

from orchestrator.backends import kubernetes_pod
from orchestrator.backends.clusters import model_for
from orchestrator.backends.protocol import Attempt
from orchestrator.config.kubernetes import KubernetesTable
from orchestrator.environments.layout import IMAGE_PREFIX
from orchestrator.environments.registry import image_reference

Object = dict[str, Any]

ATTEMPT_LABEL = "cuda-farm/attempt"
CONTAINER = "payload"

_PULL_SECONDS = 1800
_KEPT_SECONDS = 7 * 24 * 3600
"""The farm deletes a Job once it has its results. This is for a farm that never comes back."""
_ARCHITECTURES = {"linux-64": "amd64", "linux-aarch64": "arm64"}


def job_for(attempt: Attempt, table: KubernetesTable) -> Object:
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
            "template": {"metadata": metadata, "spec": _pod(attempt, table)},
        },
    }


def _pod(attempt: Attempt, table: KubernetesTable) -> Object:
    spec = attempt.spec
    gpu = model_for(spec, table.gpu) if spec.gpus else None
    limits = ({gpu.resource: str(spec.gpus)} if gpu else {}) | ({"memory": table.memory} if table.memory else {})
    platform = {"kubernetes.io/os": "linux", "kubernetes.io/arch": _ARCHITECTURES[table.platform]}
    return {
        "restartPolicy": "Never",
        # The pod's and not the Job's, which would count the wait for a node and delete the pod with its log.
        "activeDeadlineSeconds": table.deadline_seconds or int(spec.suite.pytest.job_timeout) + _PULL_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "nodeSelector": platform | table.node_selector | (gpu.node_selector if gpu else {}),
        "tolerations": [toleration.model_dump(exclude_none=True) for toleration in table.tolerations],
        "imagePullSecrets": [{"name": name} for name in table.pull_secrets],
        "runtimeClassName": table.runtime_class if gpu else None,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": table.user,
            "runAsGroup": table.user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": [{"name": "job", "emptyDir": {}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}],
        "containers": [_container(attempt, table, limits)],
    }


def _container(attempt: Attempt, table: KubernetesTable, limits: dict[str, str]) -> Object:
    return {
        "name": CONTAINER,
        "image": image_reference(table.registry, attempt.spec, attempt.lock),
        # A tag is pushed again when its base image has changed.
        "imagePullPolicy": "Always",
        "command": [f"{IMAGE_PREFIX}/bin/python", "-Ic", Path(kubernetes_pod.__file__).read_text(encoding="utf-8")],
        "workingDir": kubernetes_pod.FOLDER,
        # NVIDIA's images ask for every GPU, and get them where NVIDIA's runtime is the default.
        "env": [] if attempt.spec.gpus else [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "resources": {"requests": {"cpu": str(attempt.cores)}, "limits": limits},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "job", "mountPath": kubernetes_pod.FOLDER}, {"name": "shm", "mountPath": "/dev/shm"}],
    }
