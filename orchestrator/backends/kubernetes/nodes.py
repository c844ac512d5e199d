"""Reads the labels of NVIDIA's GPU feature discovery, and keeps a pod to nodes that fit what its job was promised."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from orchestrator.backends.clusters import NodeGpus, branch_of, settled
from orchestrator.config.hosts import KubernetesGpu, KubernetesTable, Toleration
from orchestrator.model.hosts import LOWEST_CAPABILITY

Object = dict[str, Any]

_ARCHITECTURES = {"linux-64": "amd64", "linux-aarch64": "arm64"}
# The label has been renamed.
_BRANCH = ("nvidia.com/cuda.driver-version.major", "nvidia.com/cuda.driver.major")
_MAJOR, _MINOR = "nvidia.com/gpu.compute.major", "nvidia.com/gpu.compute.minor"


def node_selector(table: KubernetesTable, model: KubernetesGpu | None) -> dict[str, str]:
    platform = {"kubernetes.io/os": "linux", "kubernetes.io/arch": _ARCHITECTURES[table.platform]}
    return platform | table.node_selector | (model.node_selector if model else {})


def gpu_models(table: KubernetesTable, nodes: Sequence[Object]) -> list[KubernetesGpu]:
    models = []
    for model in table.gpu:
        told = [_told(node, model) for node in nodes if _may_land(node, table, model)]
        # A node that has just joined has no labels yet, and mustn't make the driver unknown.
        models.append(settled(model, table, [gpus for gpus in told if gpus.count and gpus.branch]))
    return models


def affinity(table: KubernetesTable, model: KubernetesGpu, cuda_major: str | None) -> Object | None:
    """`model` is one of `gpu_models`. This goes by labels, so it holds for nodes that the farm hasn't seen."""
    choices = [it for it in (_of_driver(table, model), _of_capability(model, cuda_major)) if it]
    terms = [{"matchExpressions": list(itertools.chain(*parts))} for parts in itertools.product(*choices)]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"nodeAffinity": required} if choices else None


def _of_driver(table: KubernetesTable, model: KubernetesGpu) -> list[list[Object]]:
    """Alternatives, each a list of conditions. A node without labels is taken at farm.toml's word, if that has one."""
    if not (branch := branch_of(model.driver)):
        return []
    is_declared = table.driver or any(it.driver for it in table.gpu if it.name == model.name)
    unlabelled = [[_condition(label, "DoesNotExist") for label in _BRANCH]] if is_declared else []
    return [*([_condition(label, "In", branch)] for label in _BRANCH), *unlabelled]


def _of_capability(model: KubernetesGpu, cuda_major: str | None) -> list[list[Object]]:
    unlabelled = [_condition(_MAJOR, "DoesNotExist")]
    if model.compute_capability:
        major, minor = model.compute_capability.split(".")
        return [[_condition(_MAJOR, "In", major), _condition(_MINOR, "In", minor)], unlabelled]
    if lowest := LOWEST_CAPABILITY.get(cuda_major or ""):
        same_major = [_condition(_MAJOR, "In", lowest[0]), _condition(_MINOR, "In", *range(lowest[1], 10))]
        return [[_condition(_MAJOR, "Gt", lowest[0])], same_major, unlabelled]
    return []


def _condition(label: str, operator: str, *values: object) -> Object:
    return {"key": label, "operator": operator, "values": list(map(str, values))}


def _may_land(node: Object, table: KubernetesTable, model: KubernetesGpu) -> bool:
    """A node's own troubles pass, and mustn't change an environment. Many clusters tolerate a resource's own taint."""
    taints = [
        taint
        for taint in node.get("spec", {}).get("taints", ())
        if taint["effect"] != "PreferNoSchedule"
        and not (taint["key"].startswith("node.kubernetes.io/") or taint["key"] == model.resource)
    ]
    is_selected = node_selector(table, model).items() <= node["metadata"].get("labels", {}).items()
    return is_selected and all(any(_tolerates(it, taint) for it in table.tolerations) for taint in taints)


def _tolerates(toleration: Toleration, taint: Object) -> bool:
    has_value = toleration.operator == "Exists" or (toleration.value or "") == taint.get("value", "")
    return has_value and toleration.key in (None, taint["key"]) and toleration.effect in (None, taint["effect"])


def _told(node: Object, model: KubernetesGpu) -> NodeGpus:
    numbers = {key: value for key, value in node["metadata"].get("labels", {}).items() if re.fullmatch(r"\d+", value)}
    count = node.get("status", {}).get("capacity", {}).get(model.resource, "")
    return NodeGpus(
        count=int(count) if count.isdecimal() else 0,
        branch=next((numbers[label] for label in _BRANCH if label in numbers), None),
        compute_capability=f"{numbers[_MAJOR]}.{numbers[_MINOR]}" if {_MAJOR, _MINOR} <= numbers.keys() else None,
        memory_mib=int(numbers.get(f"{model.resource}.memory", 0)),
    )
