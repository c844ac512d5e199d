"""Finds the terms in a clause, and reads phrases that join them: "2 GPUs and CUDA 12.3+ for the graph tests"."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

from orchestrator.audit.claims.kinds import WORDINGS
from orchestrator.audit.claims.kinds.gpu_count import A_GPU
from orchestrator.audit.claims.logic import UNREAD, Claim, Condition, Sort, Term, Wording, all_of, any_of, negate

TERM = r"[\ue000-\uf8ff]"
"""In a masked clause, each term is one of these private characters."""
_FIRST_MASK = 0xE000
USUAL_SORTS = frozenset(Sort) - {Sort.FORMAT}

HERE = (
    r"(?: (?:on|in|by|for|from) (?:this |the |the current |current |your |the |available )?(?:cuda |gpu )?"
    r"(?:system|machine|host|platform|environment|device|gpu|accelerator|hardware|arch(?:itecture)?"
    r"|(?:system )?\$?path)(?: type| model)?| here| at runtime)?"
)
PRESENT = r"(?:installed|available|present|found|set|enabled|importable|detected|defined|loaded|visible|loadable)"
_FILLER = (
    r"(?:(?:an?|the|any|some|optional|required|dependency|working|usable|valid|functional|access to|on|running on"
    r"|support for|(?:machine|system|host) with) )*"
)
_OPERAND = re.compile(
    rf"{_FILLER}(?P<negated>(?:no|not|non|without|(?:machine|system|host|environment) without)[ -]{_FILLER})?"
    rf"(?P<term>{TERM})(?P<rest>.*)"
)
_STILL_PRESENT = re.compile(rf"(?: (?:to be )?{PRESENT}| install(?:ation)?)?{HERE}")
_ABSENT = re.compile(
    rf" (?:to be )?(?:absent|missing|unset|unavailable|uninstalled|disabled|not (?:to )?(?:be )?{PRESENT})"
    rf"| to not be {PRESENT}"
)
_QUALIFIER = re.compile(
    r" (?:(?P<lacking>without|lacking|(?:that|which) (?:do(?:es)? not (?:support|have)|lacks?))"
    r"|with|of|on|having|supporting|(?:that|which) (?:supports?|has|have)) (?P<phrase>.+)"
)
_PURPOSE = re.compile(r" (?:for|in order to|to(?! (?:be|not|have|support|lack|fail|point|contain|match)\b)) .*")
_BEHAVIOUR = re.compile(r" to (?!(?:run|test|work|execute|exercise|enable|check|verify|build|compile|launch)\b)")
_MORE_DEMANDS = re.compile(
    rf"(?:\b(?:and|or|with|plus)\b|,).*(?:{TERM}|\d)|\b(?:and|or) (?:an?|the) "
    rf"|^ for (?:each|every|all)|^ to {TERM}"
)
_THIS = (
    " this ",
    " this cuda ",
    " current ",
    " current cuda ",
    " by the ",
    " on the ",
    " by the cuda ",
    " on the cuda ",
)
_A_GPU = re.compile(r"cuda|(?:cuda )?(?:gpu|device|accelerator)", re.IGNORECASE)
_USES = {Sort.THING, Sort.FEATURE, Sort.FORMAT}
_OR = re.compile(r",? or ")
_AND = re.compile(r",? and |, | \+ | & | plus | as well as ")


@cache
def _compiled() -> list[tuple[re.Pattern[str], Wording]]:
    whole_words = r"(?<![\w./])(?<!(?<!non)-)(?:{})(?![\w+]|\.\w|-(?!only|specific)\w)"
    return [(re.compile(whole_words.format(w.pattern), re.IGNORECASE | re.ASCII), w) for w in WORDINGS]


def _is_the_machine_itself(text: str, match: re.Match[str]) -> bool:
    """In "unsupported on this CUDA device", the last words make no claim."""
    is_numbered = re.fullmatch(r" \d+", text[match.end() :])
    return bool(is_numbered or text[: match.start()].lower().endswith(_THIS)) and bool(_A_GPU.fullmatch(match[0]))


@dataclass(frozen=True)
class Clause:
    text: str
    """In lower case, with its terms masked."""
    terms: tuple[Term, ...]

    @classmethod
    def of(cls, text: str) -> "Clause":
        found = [(match, wording) for pattern, wording in _compiled() for match in pattern.finditer(text)]
        found = [pair for pair in found if not _is_the_machine_itself(text, pair[0])]
        pieces: list[str] = []
        terms: list[Term] = []
        position = 0
        for match, wording in sorted(found, key=lambda pair: (pair[0].start(), -pair[0].end())):
            if match.start() >= position:
                pieces += [text[position : match.start()], chr(_FIRST_MASK + len(terms))]
                terms.append(replace(wording.read(match), stated=bool(re.search(" is |version <", match[0]))))
                position = match.end()
        return cls("".join([*pieces, text[position:]]).lower(), tuple(terms))

    def term(self, mask: str) -> Term:
        return self.terms[ord(mask) - _FIRST_MASK]

    def sorts(self, phrase: str) -> set[Sort]:
        return {self.term(mask).sort for mask in re.findall(TERM, phrase)}


@dataclass(frozen=True)
class PhraseReader:
    """Reads part of a clause as the condition that it describes. Words that it doesn't know become UNREAD."""

    clause: Clause
    literal: bool = False
    sorts: Collection[Sort] = USUAL_SORTS

    def read(self, phrase: str) -> Claim:
        phrase = re.sub(r"^(?:either|both) ", "", phrase)
        purpose = _PURPOSE.search(phrase)
        if not purpose or " support for " in f" {phrase}":
            return self._joined(phrase)
        needed = phrase[: purpose.start()]
        first = [self.clause.term(mask) for mask in re.findall(rf"^ for ({TERM})", purpose[0])]
        for_a_machine = any(term.sort not in _USES and term.required != A_GPU for term in first)
        if for_a_machine or _MORE_DEMANDS.search(purpose[0]):
            return UNREAD if _OR.search(purpose[0]) else all_of([self._joined(needed), UNREAD])
        # "Needs NVRTC to emit tile IR" may be about what NVRTC does, and not about its presence.
        if _BEHAVIOUR.match(purpose[0]) and Sort.NEWER not in self.clause.sorts(needed):
            return all_of([self._joined(needed), UNREAD])
        return self._joined(needed)

    def operands(self, phrase: str) -> list[Claim]:
        """The members of a list, for sentences in which "and" and "or" come to the same."""
        return [self._operand(part) for part in re.split(r",? (?:and|or|nor) |, ", phrase)]

    def _joined(self, phrase: str) -> Claim:
        if not _OR.search(phrase):
            return all_of(map(self._operand, _AND.split(phrase)))
        if " and " in phrase:
            return UNREAD  # Nothing says which binds tighter.
        # "CUDA 11.8 or 12.1" lists versions, so that neither is a minimum.
        points = [mask for mask in re.findall(TERM, phrase) if self.clause.term(mask).sort is Sort.POINT]
        is_list = len(points) > 1 or bool(re.search(r" or v?\d", phrase))
        return any_of(replace(self, literal=self.literal or is_list).operands(phrase))

    def _operand(self, phrase: str) -> Claim:
        match = _OPERAND.fullmatch(phrase)
        if not match:
            return UNREAD
        term, rest = self.clause.term(match["term"]), match["rest"]
        if term.sort not in self.sorts and not (term.sort is Sort.FORMAT and "support for" in phrase):
            return UNREAD
        claim = term.literal if self.literal and term.literal else term.required
        if _ABSENT.fullmatch(rest):
            return claim if match["negated"] else negate(claim)
        if not _STILL_PRESENT.fullmatch(rest):
            claim = all_of([claim, self._qualifier(term, rest)])
        return negate(claim) if match["negated"] else claim

    def _qualifier(self, term: Term, rest: str) -> Claim:
        if re.fullmatch(f" {TERM}", rest) and _is_about_the_machine(term):
            return self._operand(rest[1]) if _is_about_the_machine(self.clause.term(rest[1])) else UNREAD
        match = _QUALIFIER.fullmatch(rest)
        # "CuPy with NCCL" and "torch with CUDA" are about how a package was built, which no fact tells.
        if not match or not _is_about_the_machine(term):
            return UNREAD
        claim = replace(self, sorts={*self.sorts, Sort.FORMAT})._operand(match["phrase"])
        return negate(claim) if match["lacking"] else claim


def _is_about_the_machine(term: Term) -> bool:
    is_software = isinstance(term.required, Condition) and not term.required.simulated
    return term.sort is Sort.PLATFORM or not (is_software or term.sort is Sort.THING)
