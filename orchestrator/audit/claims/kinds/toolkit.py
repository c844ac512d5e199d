"""Claims about the toolkit's version, and about a "CUDA version" that may be the toolkit's, driver's or bindings'."""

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
from orchestrator.audit.claims.kinds.driver import supported_cuda
from orchestrator.audit.claims.logic import Condition, Reading
from orchestrator.audit.claims.terms import Sort, Term, Wording
from orchestrator.model.facts import Facts

VERSIONED_AS_THE_TOOLKIT = ("cudart", "nvrtc", "nvJitLink")


def _toolkit(bound: Bound, facts: Facts) -> list[Reading]:
    libraries = facts.get("libraries") or {}
    versions = {name: (libraries.get(name) or {}).get("version") for name in VERSIONED_AS_THE_TOOLKIT}
    versions["cuda-toolkit"] = (facts.get("packages") or {}).get("cuda-toolkit")
    return [bound.check(f"{name} is", version) for name, version in versions.items() if version] or [Reading(None)]


def _bindings(bound: Bound, facts: Facts) -> list[Reading]:
    version = (facts.get("packages") or {}).get("cuda-bindings")
    return [bound.check("cuda-bindings is", version)] if version else []


def _any_cuda(bound: Bound, facts: Facts) -> list[Reading]:
    return [*supported_cuda(bound, facts), *_toolkit(bound, facts), *_bindings(bound, facts)]


def _read(match: re.Match[str]) -> Term:
    version, text = cuda_version(match), match[0].lower()
    if "bindings" in text:
        subject, source = "cuda-bindings", _bindings
    elif re.search("toolkit|ctk|runtime", text):
        subject, source = "CUDA toolkit", _toolkit
    else:
        subject, source = "CUDA", _any_cuda
    # "Requires CUDA 12" is as often said of a test for that major alone.
    return version_term(subject, written_operator(match), version, source, simulated=True, open_ended=len(version) > 1)


def _from_conda(facts: Facts) -> list[Reading]:
    routes = {name: (library or {}).get("found_via") for name, library in (facts.get("libraries") or {}).items()}
    return [Reading(route == "conda", f"{name} was found via {route}") for name, route in routes.items() if route]


_CONDA = Condition("a toolkit from conda", "the toolkit is conda's", "the toolkit isn't conda's", _from_conda, True)
_SUBJECT = r"(?:cuda[ _-]?(?:toolkit|runtime)|cuda|ctk|toolkit)"

WORDINGS = (
    Wording(rf"{BEFORE}{_SUBJECT}{BETWEEN}{NUMBER}{AFTER}(?: (?:toolkit|runtime|bindings))?", _read),
    Wording(r"conda(?:[ -]installed)? (?:cuda ?)?toolkit", lambda _: Term(Sort.THING, _CONDA)),
)
