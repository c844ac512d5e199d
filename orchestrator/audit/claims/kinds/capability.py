"""Claims about compute capability, by number, by architecture or by GPU model."""

import re
from dataclasses import replace

from orchestrator.audit.claims.bounds import (
    AFTER,
    BEFORE,
    BETWEEN,
    NUMBER,
    Bound,
    Version,
    parse_version,
    version_term,
    written_operator,
    written_version,
)
from orchestrator.audit.claims.devices import each_gpu
from orchestrator.audit.claims.logic import Claim, Condition, Reading, all_of
from orchestrator.audit.claims.terms import Sort, Term, Wording
from orchestrator.model.facts import Facts, GpuFacts

ARCHITECTURES: dict[str, tuple[Version, Version]] = {
    # From the first compute capability of each up to that of the next.
    "kepler": ((3, 0), (5, 0)),
    "maxwell": ((5, 0), (6, 0)),
    "pascal": ((6, 0), (7, 0)),
    "volta": ((7, 0), (7, 5)),
    "turing": ((7, 5), (8, 0)),
    "ampere": ((8, 0), (8, 9)),
    "ada": ((8, 9), (9, 0)),
    "hopper": ((9, 0), (10, 0)),
    "blackwell": ((10, 0), (13, 0)),
}
MODELS: dict[str, Version] = {
    "P100": (6, 0),
    "V100": (7, 0),
    "T4": (7, 5),
    "A100": (8, 0),
    "L4": (8, 9),
    "L40S": (8, 9),
    "H100": (9, 0),
    "H200": (9, 0),
    "GH200": (9, 0),
    "B100": (10, 0),
    "B200": (10, 0),
    "GB200": (10, 0),
}
FIRST_WITH_OWN_FEATURES = (9, 0)
"""From Hopper on, an architecture has instructions that its successors lack, so its name need not be a minimum."""


def _observe(bound: Bound, facts: Facts) -> list[Reading]:
    return each_gpu(
        facts, lambda name, gpu: bound.check(f"{name} has compute capability", gpu.get("compute_capability"))
    )


def _term(operator: str | None, version: Version) -> Term:
    open_ended = version < FIRST_WITH_OWN_FEATURES
    return version_term("compute capability", operator, version, _observe, simulated=True, open_ended=open_ended)


def _by_number(match: re.Match[str]) -> Term:
    version, operator = written_version(match), written_operator(match)
    if len(version) == 1 and version[0] >= 20:
        version = divmod(version[0], 10)
    elif len(version) == 1 and operator in {">=", "<", None}:
        version = (version[0], 0)
    if match["variant"] and not operator:
        return _term("==", version if match["variant"].lower() == "a" else version[:1])
    return _term(operator, version)


def _by_architecture(match: re.Match[str]) -> Term:
    first, following = ARCHITECTURES[match["name"].lower()]
    operator = written_operator(match)
    if operator in {">=", "<"}:
        return _term(operator, first)
    if operator in {">", "<="}:
        return _term(">=" if operator == ">" else "<", following)
    within: Claim = all_of([_term(">=", first).required, _term("<", following).required])
    return Term(Sort.POINT, within) if operator else replace(_term(None, first), literal=within)


def _by_model(match: re.Match[str]) -> Term:
    model, operator = match["name"].upper(), written_operator(match)
    if operator:
        return _term(operator, MODELS[model])

    def observe(name: str, gpu: GpuFacts) -> Reading:
        if model in re.split(r"[ -]", name.upper()):
            return Reading(True, f"the GPU is {name}")
        older = Bound("<", MODELS[model]).admits(parse_version(gpu.get("compute_capability")))
        return Reading(False if older else None, f"the GPU is {name}")

    met, unmet = f"the GPU's model is {model}", f"the GPU's model is not {model}"
    return Term(Sort.POINT, Condition(f"GPU model {model}", met, unmet, lambda facts: each_gpu(facts, observe), True))


_MAKER = r"(?:(?:nvidia|cuda|gpu|device|major) ){0,2}"
_SUBJECT = r"(?:(?:compute[ _-])?capabilit(?:y|ies)(?: major)?|cc|sm|compute|arch(?:itecture)?)"
_OWNER = rf"(?:(?:{_SUBJECT}|gpus?|devices?)(?: is)? )?"
_NOUNS = r"(?:[ -](?:class|generation|arch|architectures?|gpus?|devices?|hardware|cards?|compute capability)){0,2}"
_END = rf"{_NOUNS}{AFTER}{_NOUNS}"

WORDINGS = (
    Wording(rf"{BEFORE}{_MAKER}{_SUBJECT}{BETWEEN}(?:sm[_ ]?)?{NUMBER}(?P<variant>[af])?{_END}", _by_number),
    Wording(
        rf"{_OWNER}{BEFORE}{_MAKER}(?P<name>{'|'.join(ARCHITECTURES)})(?: lovelace)?{_END}",
        _by_architecture,
    ),
    Wording(rf"{BEFORE}{_MAKER}(?P<name>{'|'.join(MODELS)}){_END}", _by_model),
)
