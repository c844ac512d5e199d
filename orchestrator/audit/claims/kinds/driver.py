"""Claims about the driver: its presence, its release (580), and the CUDA version that it supports (13.0)."""

import re

from orchestrator.audit.claims.bounds import (
    AFTER,
    BEFORE,
    BETWEEN,
    NUMBER,
    Bound,
    cuda_version,
    version_term,
    written_operator,
)
from orchestrator.audit.claims.logic import Condition, Reading
from orchestrator.audit.claims.terms import Sort, Term, Wording
from orchestrator.model.facts import Facts

FIRST_RELEASE = 100


def supported_cuda(bound: Bound, facts: Facts) -> list[Reading]:
    return [bound.check("the driver supports CUDA", facts.get("driver_cuda"))]


def _release(bound: Bound, facts: Facts) -> list[Reading]:
    return [bound.check("the driver is", facts.get("driver"))]


def _presence(facts: Facts) -> list[Reading]:
    if facts.get("driver"):
        return [Reading(True, f"the driver is {facts['driver']}")]
    return [Reading(False, "no driver was found")] if "driver" in facts and facts.get("gpus") == [] else []


def _by_version(match: re.Match[str]) -> Term:
    version, operator = cuda_version(match), written_operator(match)
    if version[0] >= FIRST_RELEASE:
        return version_term("driver", operator, version, _release, simulated=True, open_ended=True)
    return version_term("CUDA driver", operator, version, supported_cuda, simulated=True, open_ended=len(version) > 1)


_PRESENT = Condition("a GPU", "there is a driver", "there is no driver", _presence, simulated=True)
_DRIVER = r"(?:(?:nvidia|cuda|gpu|display) ){0,2}drivers?"

WORDINGS = (
    Wording(
        rf"{BEFORE}{_DRIVER}(?: api| (?:for|supporting|with|that supports) cuda)?{BETWEEN}r?{NUMBER}{AFTER}",
        _by_version,
    ),
    Wording(rf"{BEFORE}(?:cuda{BETWEEN}|r)?{NUMBER}{AFTER} {_DRIVER}\+?", _by_version),
    Wording(r"(?:nvidia|cuda|gpu) drivers?", lambda _: Term(Sort.THING, _PRESENT)),
)
