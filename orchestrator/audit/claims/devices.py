"""Asks one question of every GPU, since a reason doesn't say which of them the test looked at."""

from collections.abc import Callable

from orchestrator.audit.claims.logic import Reading
from orchestrator.model.facts import Facts, GpuFacts


def each_gpu(facts: Facts, observe: Callable[[str, GpuFacts], Reading]) -> list[Reading]:
    """`observe` gets a GPU's name and its facts."""
    gpus = facts.get("gpus")
    if gpus == []:
        # That confirms "requires Hopper", but refutes nothing that a reason says of the GPU: "too old", "broken on".
        return [Reading(False, "there is no GPU"), Reading(None)]
    return [observe(gpu.get("name") or "the GPU", gpu) for gpu in gpus or []]
