"""Claims about the operating system, the processor's architecture and the Python version."""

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
from orchestrator.audit.claims.logic import Condition, Reading, any_of
from orchestrator.audit.claims.terms import Sort, Term, Wording
from orchestrator.model.facts import Facts

SYSTEMS = {
    "Linux": r"linux",
    "Windows": r"windows|win32|win64",
    "macOS": r"mac ?os(?: ?x)?|os ?x|darwin|mac",
    "Unix": r"unix(?:-like)?|posix",
    "WSL": r"wsl ?2?",
}
PROCESSORS = {"x86-64": r"x86[_-]64|amd64|x86", "Arm": r"aarch64|arm64|arm", "POWER": r"ppc64le|ppc64|powerpc"}


def _named(table: dict[str, str], text: str) -> str | None:
    return next((name for name, pattern in table.items() if re.fullmatch(pattern, text, re.IGNORECASE)), None)


def _observe_system(name: str, facts: Facts) -> list[Reading]:
    actual, wsl = _named(SYSTEMS, facts.get("os") or ""), facts.get("wsl")
    if actual is None:
        return []
    if wsl and name in {"Linux", "Windows"}:
        return []  # Authors count WSL as either.
    if name == "WSL" and actual in {"Linux", "Windows"}:
        return [] if wsl is None or actual == "Windows" else [Reading(wsl, f"this is {'' if wsl else 'not '}WSL")]
    return [Reading(actual != "Windows" if name == "Unix" else actual == name, f"the OS is {actual}")]


def _system(name: str) -> Condition:
    observe = partial(_observe_system, name)
    return Condition(name, f"the OS is {name}", f"the OS is not {name}", observe, avoided=f"an OS other than {name}")


def _systems(match: re.Match[str]) -> Term:
    """A machine runs one system, so "Linux and macOS" means either."""
    named = [name for name, pattern in SYSTEMS.items() if re.search(rf"\b(?:{pattern})\b", match[0], re.IGNORECASE)]
    return Term(Sort.PLATFORM, any_of(map(_system, named)))


def _processor(match: re.Match[str]) -> Term:
    name = _named(PROCESSORS, match["name"])

    def observe(facts: Facts) -> list[Reading]:
        actual = _named(PROCESSORS, facts.get("arch") or "")
        return [Reading(actual == name, f"the processor is {actual}")] if actual else []

    met, unmet = f"the processor is {name}", f"the processor is not {name}"
    return Term(Sort.PLATFORM, Condition(f"a host with {name}", met, unmet, observe, avoided=f"a host without {name}"))


def _python_version(bound: Bound, facts: Facts) -> list[Reading]:
    return [bound.check("Python is", facts.get("python"))]


def _python(match: re.Match[str]) -> Term:
    return version_term("Python", written_operator(match), written_version(match), _python_version, simulated=False)


_SYSTEM = rf"(?:{'|'.join(SYSTEMS.values())})"
_NOUN = r"(?: (?:os|platform|system|host|machine|architecture|cpu|processor)s?)?"

WORDINGS = (
    Wording(rf"{_SYSTEM}(?:(?:/|, |,? and |,? or ){_SYSTEM})*{_NOUN}", _systems),
    Wording(rf"(?P<name>{'|'.join(PROCESSORS.values())}){_NOUN}", _processor),
    Wording(rf"{BEFORE}python{BETWEEN}{NUMBER}{AFTER}", _python),
)
