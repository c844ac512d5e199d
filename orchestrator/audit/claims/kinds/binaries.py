"""Claims that a program is on the PATH."""

import re

from orchestrator.audit.claims.logic import Condition, Reading
from orchestrator.audit.claims.terms import Sort, Term, Wording
from orchestrator.model.facts import Facts

BINARIES = (
    *("nvcc", "nvdisasm", "cuobjdump", "ptxas", "nvprof", "nsys", "ncu", "nvidia-smi"),
    *("compute-sanitizer", "cuda-memcheck", "cuda-gdb"),
    *("gcc", "g++", "clang", "clang++", "gdb", "cmake", "git", "mpirun", "mpiexec"),
)


def _read(match: re.Match[str]) -> Term:
    name = match["name"].lower() if match["name"].lower() in BINARIES else match["name"]
    present, absent = f"{name} is on the PATH", f"{name} is not on the PATH"

    def observe(facts: Facts) -> list[Reading]:
        found = (facts.get("binaries") or {}).get(name)
        return [] if found is None else [Reading(bool(found), present if found else absent)]

    return Term(Sort.THING, Condition(f"{name} on the PATH", present, absent, observe))


WORDINGS = (
    Wording(
        rf"(?:binary )?(?P<name>{'|'.join(map(re.escape, BINARIES))})(?: (?:binary|executable|compiler|tool|command))?",
        _read,
    ),
    Wording(r"(?:binary|executable) (?!is |not |was )(?P<name>[\w.+-]+)$", _read),
)
