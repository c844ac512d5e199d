"""Claims about the machine: its system, processor and Python, its programs and its variables."""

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
from orchestrator.audit.claims.logic import Condition, Reading, Sort, Term, Wording, any_of
from orchestrator.audit.claims.vocabulary import TABLES
from orchestrator.model.facts import Facts

SYSTEMS: dict[str, str] = TABLES["systems"]
PROCESSORS: dict[str, str] = TABLES["processors"]
BINARIES: list[str] = TABLES["binaries"]
SWITCHED_OFF = {"", "0", "false", "no", "off"}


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


def _board(name: str, board: dict[str, str]) -> Wording:
    def observe(facts: Facts) -> list[Reading]:
        actual = _named(PROCESSORS, facts.get("arch") or "")
        return [Reading(False, f"the processor is {actual}")] if actual not in {None, board["processor"]} else []

    condition = Condition(name, f"this is {name}", f"this is not {name}", observe, avoided=f"a host other than {name}")
    return Wording(
        rf"(?:{board['pattern']})(?: (?:device|board|platform)s?)?", lambda _: Term(Sort.PLATFORM, condition)
    )


def _python_version(bound: Bound, facts: Facts) -> list[Reading]:
    return [bound.check("Python is", facts.get("python"))]


def _python(match: re.Match[str]) -> Term:
    return version_term("Python", written_operator(match), written_version(match), _python_version, simulated=False)


_SYSTEM = rf"(?:{'|'.join(SYSTEMS.values())})"
_NOT_A_WINDOW = r"(?!(?<=[a-z] )(?<!on )(?<!in )(?<!under )(?<!or )(?<!and )(?-i:windows) (?!only))"
"""As in "sliding windows are not supported"."""
_NOUN = r"(?: (?:os|platform|system|host|machine|architecture|cpu|processor|ci)s?)?"

PLATFORM_WORDINGS = (
    Wording(rf"{_NOT_A_WINDOW}{_SYSTEM}(?:(?:/|, |,? and |,? or ){_SYSTEM})*{_NOUN}", _systems),
    Wording(rf"(?P<name>{'|'.join(PROCESSORS.values())}){_NOUN}", _processor),
    *(_board(name, board) for name, board in TABLES["boards"].items()),
    Wording(rf"{BEFORE}c?python{BETWEEN}{NUMBER}{AFTER}", _python),
)


def _read_binary(match: re.Match[str]) -> Term:
    name = match["name"].lower() if match["name"].lower() in BINARIES else match["name"]
    present, absent = f"{name} is on the PATH", f"{name} is not on the PATH"

    def observe(facts: Facts) -> list[Reading]:
        found = (facts.get("binaries") or {}).get(name)
        return [] if found is None else [Reading(bool(found), present if found else absent)]

    return Term(Sort.THING, Condition(f"{name} on the PATH", present, absent, observe))


BINARY_WORDINGS = (
    Wording(
        rf"(?:binary )?(?P<name>{'|'.join(map(re.escape, BINARIES))})(?: (?:binary|executable|compiler|tool|command))?",
        _read_binary,
    ),
    Wording(r"(?:binary|executable) (?!is |not |was )(?P<name>[\w.+-]+)$", _read_binary),
)


def _read_variable(match: re.Match[str]) -> Term:
    name, expected = match["name"], match["value"]

    def observe(facts: Facts) -> list[Reading]:
        variables = facts.get("env") or {}
        if name not in variables:
            return []
        value = variables[name]
        if value is None:
            return [Reading(False, f"{name} is not set")]
        if expected:
            return [Reading(value == expected, f"{name} is {value!r}")]
        return [Reading(None if value.lower() in SWITCHED_OFF else True, f"{name} is {value!r}")]

    state = f"set to {expected}" if expected else "set"
    met, unmet = f"{name} is {state}", f"{name} is not {state}"
    return Term(Sort.THING, Condition(f"{name} {state}", met, unmet, observe, avoided=f"{name} not {state}"))


_VARIABLE = r"(?:env(?:ironment)?[ .]?var(?:iable)?|variable)"
_VALUE = r"(?:(?:=| == )(?P<value>[\w./-]+))?"
_NAME = r"(?-i:[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|DISPLAY|PYTHONPATH)"

VARIABLE_WORDINGS = (
    Wording(rf"(?:{_VARIABLE} )?\$?(?P<name>{_NAME}){_VALUE}(?: {_VARIABLE})?", _read_variable),
    Wording(rf"(?:{_VARIABLE} |\$)(?P<name>(?-i:[A-Z]\w*)){_VALUE}", _read_variable),
)
