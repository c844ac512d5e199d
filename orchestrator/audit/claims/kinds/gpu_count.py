"""Claims about how many GPUs there are, and of how many kinds."""

import re
from dataclasses import replace
from functools import cache

from orchestrator.audit.claims.bounds import AFTER, BEFORE, OPERATOR, Bound, sort_of, written_operator
from orchestrator.audit.claims.logic import Claim, Condition, Reading, Sort, Term, Wording, all_of, irrefutable, negate
from orchestrator.audit.claims.vocabulary import TABLES
from orchestrator.model.facts import Facts

NUMBERS: dict[str, int] = TABLES["numbers"]


def _counted(count: int) -> str:
    return {0: "there is no GPU", 1: "there is 1 GPU"}.get(count, f"there are {count} GPUs")


@cache
def _at_least(count: int, *, or_exactly: bool = False) -> Condition:
    bound = Bound(">=", (count,), ceiling=(count + 1,) if or_exactly else None)

    def observe(facts: Facts) -> list[Reading]:
        gpus = facts.get("gpus")
        return [] if gpus is None else [Reading(bound.admits((len(gpus),)), _counted(len(gpus)))]

    if count == 1:
        return Condition("a GPU", "there is a GPU", _counted(0), observe, True, avoided="a machine without a GPU")
    wanted = "a second GPU" if count == 2 else f"{count} GPUs"
    fewer = f"fewer than {count} GPUs"
    return Condition(wanted, f"there are {count} GPUs or more", f"there are {fewer}", observe, True, avoided=fewer)


def _compared(operator: str, count: int) -> Claim:
    if operator == "==":
        return all_of([_at_least(count), negate(_at_least(count + 1))])
    threshold = _at_least(count + 1 if operator in {">", "<="} else count)
    return threshold if operator.startswith(">") else negate(threshold)


def _by_number(match: re.Match[str]) -> Term:
    written = match["count"].lower()
    count, operator = NUMBERS[written] if written in NUMBERS else int(written), written_operator(match)
    if operator:
        return Term(sort_of(operator), _compared(operator, count))
    # "Requires one GPU" often describes a test that can't cope with more.
    return Term(Sort.POINT, _at_least(count, or_exactly=count <= 1), _compared("==", count))


def _before_a_generation(match: re.Match[str]) -> Term:
    return replace(_by_number(match), sort=Sort.PLATFORM)


def _observe_variety(facts: Facts) -> list[Reading]:
    gpus = facts.get("gpus")
    if gpus is None:
        return []
    capabilities = {gpu.get("compute_capability") or "" for gpu in gpus}
    if "" in capabilities:
        return []
    return [Reading(len(capabilities) > 1, f"the GPUs have compute capability {', '.join(sorted(capabilities))}")]


def _observe_parity(facts: Facts) -> list[Reading]:
    gpus = facts.get("gpus")
    return [] if gpus is None else [Reading(len(gpus) % 2 == 0, _counted(len(gpus)))]


A_GPU = _at_least(1)
_EVEN = Condition("an even number of GPUs", "the GPUs pair up", "the GPUs don't pair up", _observe_parity, True)
_VARIETY = Condition(
    "GPUs of two compute capabilities",
    "the GPUs differ in compute capability",
    "no two GPUs differ in compute capability",
    _observe_variety,
    simulated=True,
)
_PEER_ACCESS = Condition(
    "peer access between GPUs", "the GPUs have peer access", "the GPUs have no peer access", lambda _: [], True
)

_COUNT = rf"(?P<count>\d{{1,4}}|{'|'.join(NUMBERS)})"
_QUALITY = (
    r"(?:(?:visible|available|local|physical|real|actual|hardware|distinct|nvidia|cuda|global|total"
    r"|(?:cuda|gpu)[- ](?:capable|enabled|compatible)) ){0,3}"
)
_GPUS = rf"{_QUALITY}(?:gpu devices?|gpus?|devices?|accelerators?(?: environments?| devices?)?|graphics cards?)"
_NUMBER_OF_GPUS = r"(?:(?:torch\.cuda\.)?(?:cuda )?(?:gpu|device)[ _]count(?:\(\))?|(?:number of |n_?|num_)gpus)"
_GENERATIONS = "|".join([*TABLES["architectures"], *TABLES["models"], r"sm_?\d+"])
_SETTING = (
    r"(?:[ -](?:capable|enabled|compatible))?(?: (?:hardware|hw|support|environments?|platforms?|machines?|systems?"
    r"|hosts?|nodes?))?"
)
_MACHINE = r"(?: (?:system|machine|setup|environment|node|host|configuration|support)s?)?"
_NOT_THE_SUBJECT = r"(?! (?:does|do|supports?|lacks?|has)\b)"
# "Missing device" and "no devices to compare" can be about a fixture, a parameter or a tensor's attribute.
_NOT_A_BARE_DEVICE = r"(?!devices?(?:$| (?:to|for|in|(?:is |are )?(?:not (?:set|defined)|unset|undefined|missing))\b))"

WORDINGS = (
    Wording(rf"only (?:one|1|a single) {_GPUS}", lambda _: Term(Sort.OLDER, _compared("<", 2))),
    Wording(rf"{BEFORE}{_COUNT}{AFTER}x? {_GPUS}", _by_number),
    Wording(rf"{BEFORE}{_COUNT}-gpu{_MACHINE}", _by_number),
    # The count alone, in "two Hopper GPUs" and "2x H100".
    Wording(rf"{BEFORE}{_COUNT}{AFTER}x?(?= (?:{_GENERATIONS})\+? (?:gpu|device)s)", _before_a_generation),
    Wording(rf"{BEFORE}{_COUNT}{AFTER}x(?= (?:{_GENERATIONS}))", _before_a_generation),
    Wording(rf"even number of {_GPUS}", lambda _: Term(Sort.POINT, all_of([_at_least(2), _EVEN]))),
    # Not a bare "CPU", which is mostly a test's parameter.
    Wording(
        r"cpu accelerators?|cpu-only (?:system|machine|host|runner|node)s?",
        lambda _: Term(Sort.PLATFORM, negate(A_GPU)),
    ),
    Wording(rf"{_NUMBER_OF_GPUS}(?: is)? (?P<between>{OPERATOR}) {_COUNT}", _by_number),
    Wording(
        rf"(?:not enough|too few|insufficient)(?: number of)? {_QUALITY}(?:gpus|devices)(?: available| found)?$",
        lambda _: Term(Sort.OLDER, irrefutable(_compared("<", 2))),
    ),
    Wording(
        rf"(?:multi|multiple|several|second|another|dual)[ -]?{_GPUS}{_MACHINE}",
        lambda _: Term(Sort.POINT, _at_least(2)),
    ),
    Wording(rf"single[ -]{_GPUS}{_MACHINE}", lambda _: Term(Sort.POINT, _compared("==", 1))),
    Wording(
        rf"(?<!this )(?<!current ){_NOT_A_BARE_DEVICE}"
        rf"(?:{_GPUS}|{_QUALITY}(?:cuda|gpu|nvidia){_SETTING}){_NOT_THE_SUBJECT}",
        lambda _: Term(Sort.POINT, A_GPU),
    ),
    Wording(
        r"(?:>= )?(?:two|2) (?:different|distinct) (?:ccs|compute capabilities)",
        lambda _: Term(Sort.FEATURE, all_of([_at_least(2), _VARIETY])),
    ),
    Wording(
        r"(?:peer[ -]to[ -]peer|p2p|peer)(?: access)(?: capability| support)?|p2p",
        lambda _: Term(Sort.FEATURE, all_of([_at_least(2), _PEER_ACCESS])),
    ),
)
