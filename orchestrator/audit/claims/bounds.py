"""Comparisons of versions and counts, as reasons write them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from orchestrator.audit.claims.logic import Condition, Reading, Sort, Term
from orchestrator.model.facts import Facts

Version = tuple[int, ...]
Source = Callable[["Bound", Facts], Sequence[Reading]]

OPERATOR = r">=|<=|==|>|<"
BEFORE = rf"(?:(?P<before>{OPERATOR}) (?:an? )?)?"
BETWEEN = rf"(?:[ _]?versions?)?(?: is| of)?(?: (?P<between>{OPERATOR}))?(?: version)?[ _-]?v?"
AFTER = r"(?P<after>\+|≤)?"
NUMBER = r"(?P<number>\d{1,6}(?:\.\d{1,6}){0,3})(?P<series>\.[x*])?(?!\.\w| ?- ?\d| (?:to|through) \d)"
PHRASES = {
    ">=": ("{} or later", "below {}"),
    ">": ("later than {}", "{} or earlier"),
    "<": ("below {}", "{} or later"),
    "<=": ("{} or earlier", "later than {}"),
    "==": ("{}", "not {}"),
}


@dataclass(frozen=True)
class Bound:
    operator: str
    version: Version
    ceiling: Version | None = None
    """For a bare number taken as a minimum: from here on, the author may or may not have meant to include it."""

    def admits(self, actual: Version | None) -> bool | None:
        if actual is None:
            return None
        if self.ceiling and actual >= self.ceiling:
            return None
        shared = min(len(actual), len(self.version))
        if actual[:shared] != self.version[:shared]:
            return self.operator.startswith(">" if actual > self.version else "<")
        if any(self.version[shared:]):
            return None  # The fact is too coarse: 13.0 against 13.0.88.
        if any(actual[shared:]) and self.operator in {">", "<="}:
            return None  # Is 12.4 later than 12?
        return "=" in self.operator

    def check(self, subject: str, version: str | None) -> Reading:
        return Reading(self.admits(parse_version(version)), f"{subject} {version}" if version else None)


def parse_version(text: str | None) -> Version | None:
    found = re.match(r"\d{1,9}(?:\.\d{1,9}){0,5}", text or "")
    return tuple(map(int, found[0].split("."))) if found else None


def written_version(match: re.Match[str]) -> Version:
    return tuple(map(int, match["number"].split(".")))


def cuda_version(match: re.Match[str]) -> Version:
    """Also reads the integers that CUDA's own calls return: 12030 is 12.3."""
    version = written_version(match)
    return (version[0] // 1000, version[0] % 1000 // 10) if version[0] >= 1000 else version


def written_operator(match: re.Match[str]) -> str | None:
    groups = match.groupdict()
    after = {"+": ">=", "≤": "<="}.get(groups.get("after") or "")
    return groups.get("between") or groups.get("before") or after or ("==" if groups.get("series") else None)


def sort_of(operator: str | None) -> Sort:
    return {">": Sort.NEWER, "<": Sort.OLDER}.get((operator or "=")[0], Sort.POINT)


def version_term(
    subject: str, operator: str | None, version: Version, source: Source, *, simulated: bool, open_ended: bool = False
) -> Term:
    """A bare version is a minimum within its major release, and with `open_ended` beyond it."""

    def condition(bound: Bound) -> Condition:
        inside, outside = (phrase.format(".".join(map(str, version))) for phrase in PHRASES[bound.operator])
        return Condition(
            wanted=f"{subject} {inside}",
            met=f"{subject} is {inside}",
            unmet=f"{subject} is {outside}",
            observe=lambda facts: source(bound, facts),
            simulated=simulated,
            avoided=f"{subject} {outside}".replace(" not ", " other than "),
        )

    up_to = condition(Bound("<=", version))
    if operator:
        return Term(sort_of(operator), condition(Bound(operator, version)), up_to=up_to)
    minimum = Bound(">=", version, ceiling=None if open_ended else (version[0] + 1,))
    return Term(Sort.POINT, condition(minimum), condition(replace(minimum, operator="==", ceiling=None)), up_to=up_to)
