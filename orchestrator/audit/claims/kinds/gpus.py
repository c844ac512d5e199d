"""Claims about a GPU: its compute capability and what that implies, its memory and its attributes."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator.audit.claims.bounds import (
    AFTER,
    BEFORE,
    BETWEEN,
    NUMBER,
    OPERATOR,
    Bound,
    Version,
    parse_version,
    sort_of,
    version_term,
    written_operator,
    written_version,
)
from orchestrator.audit.claims.logic import Claim, Condition, Reading, Sort, Term, Wording, all_of, each_gpu, negate
from orchestrator.audit.claims.vocabulary import TABLES
from orchestrator.model.facts import Facts, GpuFacts


def _capability(text: str) -> Version:
    return tuple(map(int, text.split(".")))


ARCHITECTURES = {name: tuple(map(_capability, span)) for name, span in TABLES["architectures"].items()}
MODELS = {name: _capability(text) for name, text in TABLES["models"].items()}
FIRST_WITH_OWN_FEATURES = (9, 0)
"""From Hopper on, an architecture has instructions that its successors lack, so its name need not be a minimum."""
POWERS = {"M": 2, "G": 3, "T": 4}
POSIX_FILE_DESCRIPTOR = 0x1


def _observe_capability(bound: Bound, facts: Facts) -> list[Reading]:
    return each_gpu(
        facts, lambda name, gpu: bound.check(f"{name} has compute capability", gpu.get("compute_capability"))
    )


def _term(operator: str | None, version: Version) -> Term:
    open_ended = version < FIRST_WITH_OWN_FEATURES
    term = version_term(
        "compute capability", operator, version, _observe_capability, simulated=True, open_ended=open_ended
    )
    return replace(term, generation=True, kin=None if operator else _kin(version))


def _kin(version: Version) -> Claim | None:
    """A fault of an old GPU may be that of older ones, and of a new GPU that of newer ones. Hopper's may be either."""
    if version < FIRST_WITH_OWN_FEATURES:
        return _term("<", (version[0] + 1, 0)).required
    return _term(">=", (version[0], 0)).required if version[0] > FIRST_WITH_OWN_FEATURES[0] else None


def _by_number(match: re.Match[str]) -> Term:
    version, operator = written_version(match), written_operator(match)
    if len(version) == 1 and version[0] >= 20:
        version = divmod(version[0], 10)
    elif len(version) == 1 and operator in {">=", "<", None}:
        version = (version[0], 0)
    if match["variant"] and not operator:
        return replace(_term("==", version if match["variant"].lower() == "a" else version[:1]), kin=_kin(version))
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
        actual = parse_version(gpu.get("compute_capability"))
        # Among later GPUs, only those for data centres are sure to do all that an older model does.
        replaces = actual is not None and MODELS[model] < FIRST_WITH_OWN_FEATURES <= actual < (11, 0)
        return Reading(False if Bound("<", MODELS[model]).admits(actual) else replaces or None, f"the GPU is {name}")

    def observe_exactly(name: str, gpu: GpuFacts) -> Reading:
        alike = Bound("==", MODELS[model]).admits(parse_version(gpu.get("compute_capability")))
        return Reading(False, f"the GPU is {name}") if alike is False else observe(name, gpu)

    met, unmet = f"the GPU's model is {model}", f"the GPU's model is not {model}"
    least = Condition(f"GPU model {model}", met, unmet, partial(each_gpu, observe=observe), True)
    exactly = replace(least, observe=partial(each_gpu, observe=observe_exactly))
    return Term(Sort.POINT, least, exactly, generation=True, kin=_kin(MODELS[model]))


_MAKER = r"(?:(?:nvidia|cuda|gpu|device|major) ){0,2}"
_SUBJECT = r"(?:(?:compute[ _-]|sm )?capabilit(?:y|ies)(?: major)?|cc|sm(?: arch)?|compute|arch(?:itectures?)?)"
_OWNER = rf"(?:(?:{_SUBJECT}|gpus?|devices?)(?: is)? )?"
_NOUNS = (
    r"(?:[ -](?:class|family|series|generation|arch|architectures?|gpus?|devices?|hardware|cards?"
    r"|compute capability|support|capable|compatible|based|machines?|hosts?|systems?|nodes?|platforms?)){0,3}"
)
_END = rf"{_NOUNS}{AFTER}{_NOUNS}"

CAPABILITY_WORDINGS = (
    Wording(rf"{BEFORE}{_MAKER}{_SUBJECT}{BETWEEN}(?:sm[_ ]?)?{NUMBER}(?P<variant>[af])?{_END}", _by_number),
    Wording(
        rf"{_OWNER}{BEFORE}{_MAKER}(?P<name>{'|'.join(ARCHITECTURES)})(?: lovelace)?{_END}",
        _by_architecture,
    ),
    Wording(rf"{BEFORE}{_MAKER}(?P<name>{'|'.join(MODELS)}){_END}", _by_model),
)


def _read(match: re.Match[str]) -> Term:
    prefix, amount = match["prefix"].upper(), float(match["amount"])
    least, most = (amount * base ** POWERS[prefix] / 2**20 for base in (1000, 1024))
    only_free_counts = re.search("free|available", match[0], re.IGNORECASE)

    def observe(name: str, gpu: GpuFacts) -> Reading:
        total = gpu.get("memory_mib")
        if total is None:
            return Reading(None)
        # Authors write GB for both units, and the facts don't say how much was free.
        undecided = total >= least and (total <= most or only_free_counts)
        return Reading(None if undecided else total >= least, f"{name} has {total} MiB")

    size = f"{amount:g} {prefix}B"
    met, unmet = f"the GPU has {size} or more", f"the GPU has less than {size}"
    enough = Condition(f"a GPU with {size}", met, unmet, lambda facts: each_gpu(facts, observe), simulated=True)
    operator = written_operator(match) or ">="
    return Term(sort_of(operator), negate(enough) if operator.startswith("<") else enough)


_AMOUNT = rf"~?(?P<amount>\d{{1,7}}(?:\.\d{{1,3}})?)\+? ?(?P<prefix>[MGT])i?B{AFTER}"
_STATE = r"(?:(?:free|available|total) )?"
_MEMORY = rf"{_STATE}(?:(?:gpu|device|cuda|video) {_STATE}(?:memory|ram|mem)|vram|hbm)"

MEMORY_WORDINGS = (
    Wording(rf"{BEFORE}{_AMOUNT} (?:of )?(?:{_MEMORY}|gpu)", _read),
    Wording(rf"{_MEMORY}(?: is| of)?(?: (?P<between>{OPERATOR}))? {_AMOUNT}", _read),
    Wording(
        rf"(?:gpu|device)s? (?:with|has) {BEFORE}{_AMOUNT}(?: (?:of )?(?:{_MEMORY}|{_STATE}(?:memory|ram)))?", _read
    ),
)


def _observe_attribute(attribute: str, name: str, gpu: GpuFacts) -> Reading:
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
        observe=partial(each_gpu, observe=partial(_observe_attribute, attribute)),
        simulated=True,
        avoided=f"a GPU without {feature}",
    )
    return Wording(
        rf"(?:cuda )?(?:{pattern}|{attribute})(?: operations| support)?", lambda _: Term(Sort.FEATURE, condition)
    )


ATTRIBUTES_WORDINGS = tuple(_wording(attribute, *names) for attribute, names in TABLES["attributes"].items())


def _implied(feature: str, entry: dict[str, Any]) -> Wording:
    first = _capability(entry["first"])
    sure, until = _capability(entry.get("sure", entry["first"])), _capability(entry.get("until", "99"))

    def observe(name: str, gpu: GpuFacts) -> Reading:
        actual = parse_version(gpu.get("compute_capability"))
        if actual is None:
            return Reading(None)
        met = False if actual < first else (sure <= actual < until) or None
        return Reading(met, f"{name} has compute capability {gpu['compute_capability']}")

    wanted, avoided = f"a GPU with {feature}", f"a GPU without {feature}"
    met, unmet = f"the GPU has {feature}", f"the GPU lacks {feature}"
    condition = Condition(wanted, met, unmet, partial(each_gpu, observe=observe), True, avoided)

    def read(match: re.Match[str]) -> Term:
        is_format = entry.get("format") and not (match["in_hardware"] or match["hardware"])
        return Term(Sort.FORMAT if is_format else Sort.FEATURE, condition)

    hardware = (
        r"[ -](?:capable|enabled|support(?:ing)?|capability|accelerator|hardware|gpus?|devices?|tensor cores?|compute)"
    )
    # Not `torch.float8_e4m3fn`, which is missing where PyTorch is old.
    name = rf"(?:{entry['pattern']})(?: (?:data ?type|dtype|instruction)s?)?"
    return Wording(
        rf"(?P<in_hardware>(?:native|hardware|hw|cuda|gpu) (?:support for )?)?{name}(?P<hardware>{hardware}){{0,3}}",
        read,
    )


IMPLIED_WORDINGS = tuple(_implied(feature, entry) for feature, entry in TABLES["implied"].items())
