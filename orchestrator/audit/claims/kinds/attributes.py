"""Claims about a GPU's attributes."""

from functools import partial

from orchestrator.audit.claims.devices import each_gpu
from orchestrator.audit.claims.logic import Condition, Reading
from orchestrator.audit.claims.terms import Sort, Term, Wording
from orchestrator.model.facts import GpuFacts

FEATURES = {
    # The attribute in the facts: its name in a sentence, and how reasons write it.
    "memory_pools_supported": ("memory pools", r"mem(?:ory)?[ -]?pools?|stream[ -]ordered (?:memory )?allocat\w+"),
    "managed_memory": ("managed memory", r"(?:managed|unified)[ -]memory"),
    "concurrent_managed_access": ("concurrent managed access", r"concurrent[ _]?managed[ _]?(?:memory )?access"),
    "cooperative_launch": ("cooperative launch", r"cooperative (?:kernel )?launch(?:es)?|cooperative groups"),
    "cluster_launch": ("cluster launch", r"cluster launch(?:es)?|thread[ -]?block clusters?"),
    "virtual_memory_management_supported": ("virtual memory management", r"virtual memory management|vmm"),
    "gpu_direct_rdma_supported": ("GPUDirect RDMA", r"gpu ?direct rdma"),
    "handle_type_posix_file_descriptor_supported": (
        "POSIX file handles",
        r"posix (?:fd|file(?: descriptor)?) handles?",
    ),
    "handle_type_fabric_supported": ("fabric handles", r"fabric handles?"),
    "pageable_memory_access": ("pageable memory access", r"pageable memory access"),
    "ipc_event_supported": ("IPC events", r"ipc events?"),
    "mempool_supported_handle_types": ("IPC memory pools", r"ipc mem(?:ory)?[ -]?pools?"),
    "integrated": ("integrated memory", r"integrated (?:gpu|device|memory)"),
}
POSIX_FILE_DESCRIPTOR = 0x1


def _observe(attribute: str, name: str, gpu: GpuFacts) -> Reading:
    value = (gpu.get("attributes") or {}).get(attribute)
    if value is None:
        return Reading(None)
    fact = f"{name} has {attribute} = {value}"
    if attribute == "mempool_supported_handle_types":
        return Reading(bool(value & POSIX_FILE_DESCRIPTOR), fact)
    # Fabric handles also need a service on the host, and most uses of managed memory need concurrent access.
    limited = attribute == "managed_memory" and not gpu["attributes"].get("concurrent_managed_access", 1)
    return Reading(None if value and (limited or attribute == "handle_type_fabric_supported") else bool(value), fact)


def _wording(attribute: str, feature: str, pattern: str) -> Wording:
    condition = Condition(
        wanted=f"a GPU with {feature}",
        met=f"the GPU has {feature}",
        unmet=f"the GPU lacks {feature}",
        observe=partial(each_gpu, observe=partial(_observe, attribute)),
        simulated=True,
        avoided=f"a GPU without {feature}",
    )
    return Wording(
        rf"(?:cuda )?(?:{pattern}|{attribute})(?: operations| support)?", lambda _: Term(Sort.FEATURE, condition)
    )


WORDINGS = tuple(_wording(attribute, *names) for attribute, names in FEATURES.items())
