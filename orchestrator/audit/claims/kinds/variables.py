"""Claims about an environment variable."""

import re

from orchestrator.audit.claims.logic import Condition, Reading
from orchestrator.audit.claims.terms import Sort, Term, Wording
from orchestrator.model.facts import Facts

SWITCHED_OFF = {"", "0", "false", "no", "off"}


def _read(match: re.Match[str]) -> Term:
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

WORDINGS = (
    Wording(rf"(?:{_VARIABLE} )?\$?(?P<name>{_NAME}){_VALUE}(?: {_VARIABLE})?", _read),
    Wording(rf"(?:{_VARIABLE} |\$)(?P<name>(?-i:[A-Z]\w*)){_VALUE}", _read),
)
