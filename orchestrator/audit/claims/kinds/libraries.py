"""Claims about a CUDA library's presence and version."""

import re
from functools import partial

from orchestrator.audit.claims.bounds import (
    AFTER,
    BEFORE,
    BETWEEN,
    NUMBER,
    Bound,
    version_term,
    written_operator,
    written_version,
)
from orchestrator.audit.claims.logic import Condition, Reading
from orchestrator.audit.claims.terms import Sort, Term, Wording
from orchestrator.model.facts import Facts

LIBRARIES = {
    name.lower(): name
    for group in (
        "NVRTC nvJitLink NVVM nvFatbin cudart cudadevrt CUPTI cuFile nvJPEG nvcuDLA cuDLA",
        "cuBLAS cuBLASLt cuFFT cuRAND cuSOLVER cuSPARSE cuSPARSELt cuDNN cuDSS cuTENSOR NCCL NVSHMEM",
    )
    for name in group.split()
}
PACKED_VERSION = 100
"""From here on, a number such as cuDNN's 8902 packs its parts in a way that differs by library and release."""


def _observe(name: str, bound: Bound | None, facts: Facts) -> list[Reading]:
    libraries = {key.lower(): library for key, library in (facts.get("libraries") or {}).items()}
    if name.lower() not in libraries:
        return []
    library = libraries[name.lower()]
    if library is None:
        return [Reading(False, f"{name} was not found")]
    if bound:
        return [bound.check(f"{name} is", library.get("version"))] if bound.version[0] < PACKED_VERSION else []
    route = f"via {library['found_via']}" if library.get("found_via") else None
    return [Reading(True, " ".join(filter(None, [name, library.get("version"), "was found", route])))]


def _read(match: re.Match[str]) -> Term:
    name = LIBRARIES[match["name"].lower()]
    if not match["number"]:
        present = Condition(name, f"{name} is present", f"{name} is missing", partial(_observe, name, None), True)
        return Term(Sort.THING, present)
    version, source = written_version(match), partial(_observe, name)
    return version_term(name, written_operator(match), version, source, simulated=True, open_ended=len(version) > 1)


_NAME = rf"(?:lib)?(?P<name>{'|'.join(LIBRARIES)})(?:\.so|\.dll)?(?: (?:shared |dynamic )?lib(?:rary)?)?"

WORDINGS = (Wording(rf"{BEFORE}{_NAME}(?:{BETWEEN}{NUMBER}{AFTER})?", _read),)
