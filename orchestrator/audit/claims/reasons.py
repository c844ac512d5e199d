"""Cuts a reason into clauses, and joins what they say into one claim."""

import re
from functools import lru_cache

from orchestrator.audit.claims.frames import COMPLAINT, DEFECT, read_clause
from orchestrator.audit.claims.imports import read_import
from orchestrator.audit.claims.logic import UNREAD, Claim, any_of, describe, irrefutable, is_fully_read, negate
from orchestrator.audit.claims.phrases import Clause, PhraseReader
from orchestrator.audit.claims.spelling import normalise

LONGEST_READ = 400
"""Characters. What follows is mostly a tool's output, and the bound keeps the patterns' cost constant."""

_PREFIX = re.compile(r"\s*(?:Skipped: |(?:unittest\.case\.)?SkipTest: )*")
_ASIDE = re.compile(r" [(\[]([^()\[\]]*)[)\]]")
_OBSERVED = r"(?:only )?(?:found|got|have|has|current(?:ly)?|detected|saw|running|installed(?=:| version))\b"
_ADVICE = r"(?:so |please )?(?:skip\w*|see|(?:use )?pip|install (?:it|with|via)|try|can not (?:run|test)|https?)\b"
_BREAK = re.compile(
    rf"(; |\. |: | [-\u2013\u2014]+ |,? (?:because(?: of)?|since|due to|as(?= (?:it|there|no) )) "
    rf"|,? but (?={_OBSERVED}|only |this |the )|,? (?=so )"
    rf"|, (?={_OBSERVED}|{_ADVICE}|requires? |needs? |which |this \w+ (?:has|is) ))",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(r"^skip(?:ping|ped)?(?: this| the)?(?: tests?)?(?:, | as )", re.IGNORECASE)
_REMARK = re.compile(rf"{_OBSERVED}|{_ADVICE}|this (?:\w+ )?(?:has|is)\b|only \d+ (?:found|available)", re.IGNORECASE)


def without_prefix(reason: str) -> str:
    """The text that the author wrote."""
    return _PREFIX.sub("", reason, count=1).rstrip()


def read_reason(reason: str) -> Claim:
    return _read(reason[:LONGEST_READ], len(reason) > LONGEST_READ)


@lru_cache(maxsize=256)
def read_needs(needs: str) -> Claim:
    """The claim that a suite's declared requirement isn't met."""
    if len(needs) > LONGEST_READ:
        return UNREAD
    clause = Clause.of(normalise(needs))
    return negate(PhraseReader(clause).read(clause.text))


@lru_cache(maxsize=4096)
def _read(reason: str, truncated: bool) -> Claim:
    if claim := read_import(reason):
        return claim
    clauses = _clauses(normalise(reason))
    if not truncated:
        return _join(clauses)
    return irrefutable(_join(clauses[:-1]))


def _clauses(text: str) -> list[tuple[str, str]]:
    """Each clause, behind the mark or word that introduces it. Asides come last."""
    asides = [("(", aside.strip()) for aside in _ASIDE.findall(text)]
    first, *rest = _BREAK.split(_LEAD_IN.sub("", _ASIDE.sub("", text)))
    clauses = [("", first), *zip(rest[::2], rest[1::2], strict=True), *asides]
    return [(link.strip(" ,").lower(), clause.strip(" .,")) for link, clause in clauses if clause.strip(" .,")]


def _join(clauses: list[tuple[str, str]]) -> Claim:
    """Each clause may be the cause, so an unread one that could matter keeps the whole from being contradicted."""
    causes: list[Claim] = []
    heading = ""
    remarking = False
    for link, text in clauses:
        remarking = bool(causes) and (bool(_REMARK.match(text)) or (remarking and link == ":"))
        if remarking:
            causes += [UNREAD] if re.search(rf"\b{DEFECT}\b|\bnot (?!run|test)|\bno\b", text.lower()) else []
            continue
        clause = Clause.of(text)
        claim = read_clause(clause)
        if describe(claim):
            causes += [claim] if causes or _explains(link, clause.text, heading) else [claim, UNREAD]
        elif not causes and link == "(" and re.search(r"\b(?:requires?|required|needs?)\b", heading):
            causes.append(irrefutable(_restatement(clause)))  # "Requires TMA (Hopper+)"
        elif not causes:
            heading += f" {clause.text}"
        elif not link.startswith(("because", "since", "due")):
            causes.append(_restatement(clause))
    return any_of(causes or [UNREAD])


def _explains(link: str, text: str, heading: str) -> bool:
    """Whether a clause accounts for the unread words before it: "No TMA here (requires CC 9.0)"."""
    if re.search(rf"\b(?:{DEFECT}|requires?|needs?|only|or|errors?|fallback|simulat\w+|mock\w*)\b", heading):
        return False
    # Something that wasn't set up is a cause of its own, whatever else it would need.
    if re.search(r"\bnot (?:configured|installed|enabled|built|set)\b", heading):
        return False
    return not re.search(COMPLAINT, heading) or link not in {";", "."} or text.startswith(("require", "need"))


def _restatement(clause: Clause) -> Claim:
    """A bare term after a requirement says it again, or adds to it: "requires CC 9.0 (Hopper)"."""
    claim = PhraseReader(clause).read(clause.text)
    return negate(claim) if is_fully_read(claim) else UNREAD
