"""Brings the many spellings of comparisons and idioms to one each, so that the grammar stays small."""

import re
from collections.abc import Callable

from orchestrator.audit.claims.bounds import OPERATOR

_VERSION = r"v?\d[\d.]*"
_ARCHITECTURE = r"(?:kepler|maxwell|pascal|volta|turing|ampere|ada|hopper|blackwell)\b"
_QUANTITY_FOLLOWS = rf"(?= (?:[a-z][\w.-]* ){{0,3}}(?:[a-z_]*\d|{_ARCHITECTURE}))"
_HIGHER = r"(?:later|newer|higher|greater|above|up|more|better|beyond|larger)"
_LOWER = r"(?:earlier|older|lower|less|below|fewer|smaller)"
_SINCE = r"(?:since|from|starting(?: with| from| in| at)?)"
_NEEDS = r"(?:needs?|needed|requires?|required)"
_NEEDED = rf"(?:{_NEEDS}:? (?:>= )?({_VERSION})\+?|(?:>= )?({_VERSION})\+? (?:are |is )?{_NEEDS})"
_FOUND = rf"(?:(?:only )?(?:have|has|found|got):? {_VERSION}|(?:only )?{_VERSION} (?:found|available))"
_SHORTFALL = rf"(?: \(|[,;:.] ) ?(?:{_FOUND}, )?{_NEEDED}(?:,(?: but)? {_FOUND})?\)?\.?$"
"""Follows a complaint, and gives the number without saying again of what: `(need 2, have 1)`."""
_TOO_OLD = r"(?:too (?:old|low)|(?:not )?(?:new|recent) enough|outdated)"

_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"[\ue000-\uf8ff]", "?"),  # These stand for terms later on.
    (r"\s*\n\s*", "; "),
    (r"\s+", " "),
    (r"(?<=\w)\u2019", "'"),
    (r"\b(?:can't|cannot|can ?not)\b", "can not"),
    (r"\bwon't\b", "will not"),
    (r"\b(do|does|did|is|are|was|could|has|have)n'?t\b", r"\1 not"),
    (r"[`\"'\u2018\u2019\u201c\u201d]", ""),
    (r"≥|=>", ">="),
    (
        rf"^(?:the )?minimum (?:required |supported )?([a-z ]+?)(?: required)?(?: is|:) ({_VERSION})$",
        r"requires \1 >= \2",
    ),
    (r"≤", "<="),
    (r"\((\d+), ?(\d+)\)", r"\1.\2"),
    (rf"(?<=\d)or_?{_HIGHER}\b", "+"),
    (rf"\b(?:{_HIGHER} than or equal to|(?:no|not) {_LOWER} than|at least|(?:a )?min(?:imum|\.)?(?: of)?(?= ))", ">="),
    (rf"\b(?:{_LOWER} than or equal to|(?:no|not) {_HIGHER} than|at most|up to)\b", "<="),
    (rf",? (?:or|and) {_HIGHER}\b(?! than)| \((?:or|and) {_HIGHER}\)| onwards?\b", "+"),
    (rf",? (?:or|and) {_LOWER}\b(?! than)| \((?:or|and) {_LOWER}\)", "≤"),
    (rf"\b{_HIGHER} than\b|\b(?:above|over|after)\b(?= [a-z_]*\d)|\bpost-", ">"),
    (rf"\b{_LOWER} than\b|\b(?:below|before|prior to|until)\b{_QUANTITY_FOLLOWS}|\bpre[- ]", "<"),
    (
        rf"(?<!not )\b(?:only )?(supported|available|works) {_SINCE}{_QUANTITY_FOLLOWS}",
        r"only \1 on >=",
    ),
    (r"\b(is|are) ((?:supported|available) (?:on|in|with) [^,;]*\+)$", r"\1 only \2"),
    (r"\bexactly\b", "=="),
    (r"\b(requires?|needs?): ", r"\1 "),
    (r"^unsupported (?:platform|os|operating system|architecture): ", "unsupported on "),
    (rf" ?({OPERATOR}) ?", r" \1 "),
    (r" +", " "),
    (r">= >=", ">="),
    (r"\bmore >", ">"),
    (
        rf"^(?:not enough|too few|insufficient|only \d+)(?: number of)? ((?:cuda )?(?:gpu|device))s?"
        rf"(?: available| found)?{_SHORTFALL}",
        r"requires >= \2\3 \1s",
    ),
    (rf"^insufficient ([a-z ]+?){_SHORTFALL}", r"requires \1 >= \2\3"),
    (rf"^([a-z ]+?) \(?{_VERSION}\)? (?:is )?{_TOO_OLD}{_SHORTFALL}", r"requires \1 >= \2\3"),
    (
        rf"^([a-z ]+?) \(?{_VERSION}\)? (?:is )?(?:<|below) (?:the )?(?:required|>=)(?: required)? ({_VERSION})$",
        r"requires \1 >= \2",
    ),
    (
        rf"^(.*?)(?: is| was)?(?: (?:not usable, maybe )?(?:not (?:installed|found|available)|missing) or(?: is)?)?"
        rf" {_TOO_OLD}(?: \(|[,;:] ) ?(?:(?:needs?|requires?) )?(?:(>)|>=|<)? ?({_VERSION})\+?\)?\.?$",
        lambda match: f"requires {match[1]} {match[2] or '>='} {match[3]}",
    ),
    (rf" \( ?((?:{OPERATOR}) {_VERSION}|{_VERSION}\+)\)", r" \1"),
    (
        r"^(?:not enough|insufficient) (?:gpu|device) memory(?: \(|[,:] )(?:(?:needs?|requires?) )?(?:>= )?"
        r"(~?[\d.]+ ?[MGT]i?B)(?: needed| required)?\)?\.?$",
        r"requires \1 of free GPU memory",
    ),
    (rf"^(?:the )?(?:cuda )?driver does not support cuda ({_VERSION})\+?$", r"requires driver >= \1"),
    (rf"^(.*?) (?:must|needs to|has to|should) be ((?:{OPERATOR}) |\d)", r"requires \1 \2"),
]
_COMPILED = [(re.compile(pattern, re.IGNORECASE), replacement) for pattern, replacement in _REWRITES]


def normalise(text: str) -> str:
    """Comparisons become ` >= 9.0` or `9.0+` and `9.0≤`; contractions are spelled out; quotes go. Case is kept."""
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    return text.strip(" .!")
