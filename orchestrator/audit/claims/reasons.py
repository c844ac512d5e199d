"""Reads a whole reason: evens out its spelling, cuts it into clauses, and joins what they say into one claim."""

import re
from collections.abc import Callable
from functools import lru_cache

from orchestrator.audit.claims.bounds import OPERATOR, parse_version
from orchestrator.audit.claims.frames import COMPLAINT, DEFECT, read_clause
from orchestrator.audit.claims.kinds.packages import package, package_version
from orchestrator.audit.claims.logic import UNREAD, Claim, Sort, any_of, describe, irrefutable, is_fully_read, negate
from orchestrator.audit.claims.phrases import Clause, PhraseReader
from orchestrator.audit.claims.vocabulary import TABLES

_VERSION = r"v?\d[\d.]*"
_ARCHITECTURE = rf"(?:{'|'.join(TABLES['architectures'])})\b"
_QUANTITY_FOLLOWS = rf"(?= (?:[a-z][\w.-]* ){{0,3}}(?:[a-z_]*\d|{_ARCHITECTURE}))"
_VENDOR = "|".join(vendor["pattern"] for vendor in TABLES["vendors"].values())
_PLATFORM = "|".join([_VENDOR, *TABLES["systems"].values(), *TABLES["processors"].values()])
_HIGHER = r"(?:later|newer|higher|greater|above|up|more|better|beyond|larger)"
_LOWER = r"(?:earlier|older|lower|less|below|fewer|smaller)"
_SINCE = r"(?:since|from|starting(?: with| from| in| at)?)"
_NEEDS = r"(?:needs?|needed|requires?|required)"
_NEEDED = rf"(?:{_NEEDS}:? (?:>= )?({_VERSION})\+?|(?:>= )?({_VERSION})\+? (?:are |is )?{_NEEDS})"
_FOUND = rf"(?:(?:only )?(?:have|has|found|got):? {_VERSION}|(?:only )?{_VERSION} (?:found|available))"
_SHORTFALL = rf"(?: \(|[,;:.] ) ?(?:{_FOUND}, )?{_NEEDED}(?:,(?: but)? {_FOUND})?\)?\.?$"
"""Follows a complaint, and gives the number without saying again of what: `(need 2, have 1)`."""
_TOO_OLD = r"(?:too (?:old|low)|(?:not )?(?:new|recent) enough|outdated)"

_CAPABILITY = r"(?:\d{1,2}\.[\dx]|(?:[5-9]|1[0-2])\d[af]?)(?![\w+]|\.\d| ?(?:[MGT]i?B|gpus|devices))"
_GENERATION = rf"(?:sm_? ?\d|{_ARCHITECTURE}|(?:{'|'.join(TABLES['models'])})\b)"


def _each_with_its_subject(match: re.Match[str]) -> str:
    """`SM100/103` becomes `SM100 or SM103`."""
    return re.sub(r"(?<![\w.])(?=\d)", match["subject"], match["list"].replace("/", " or "))


_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"[\ue000-\uf8ff]", "?"),  # These stand for terms later on.
    (r"\s*\n\s*", "; "),
    (r"\s+", " "),
    (r"(?<=\w)\u2019", "'"),
    (r"\b(?:can't|cannot|can ?not)\b", "can not"),
    (r"\bwon't\b", "will not"),
    (r"\b(do|does|did|is|are|was|could|has|have)n'?t\b", r"\1 not"),
    (r"[`\"'\u2018\u2019\u201c\u201d]", ""),
    (r"≥|=>|> =", ">="),
    (r"\bor (?:when|if) ", "or "),
    (r"\b(only(?: \w+)? (?:on|for) )(?:the )?cpus? (?:and|or) (\w+)(?: backends)?", r"\1\2"),
    (r"^((?:py)?torch) (?:is |was )?not (?:compiled|built) with cuda(?: enabled| support)?", r"requires \1 with CUDA"),
    (r" backend version\b", " version"),
    # An aside in the subject qualifies the test, and not what it needs.
    (r" \([^()]*\)(?=(?: [\w-]+){0,3} (?:requires?|needs?|(?:is |are )?only)\b)", ""),
    (rf"\bonly((?: [a-z]+){{0,2}}) (?:after|since|from){_QUANTITY_FOLLOWS}", r"only\1 on >="),
    (r"\bsm_?(\d{1,2})xx?\b", r"sm \1.x"),
    (
        rf"\b(?P<subject>sm[_ ]?|cc |compute capabilit(?:y|ies) )"
        rf"(?P<list>{_CAPABILITY}(?:(?:/|,? or |,? and |, ){_CAPABILITY})+)",
        _each_with_its_subject,
    ),
    (rf"(?<=\w)(?<!rocm)(?<!hip) ?/ ?(?=(?:{_VENDOR})\b(?![/.]\w)|{_GENERATION})", " or "),
    (rf"^(?:the |this |current )*(?:gpu|device) is not (?=(?:an? )?{_GENERATION})", "only supported on "),
    (rf"\boutside(?: of)? (?=(?:{_PLATFORM})\b)", "on non-"),
    (r"^(only [^,;]+?s) support (?!for\b|is\b)", r"\1 supports "),
    (r"^([\w-]+) import (?:failed|error)$", r"could not import \1"),
    (r"\b(?:the )?cuda compiler\b(?! driver)", "nvcc"),
    (r"(\d\.\d{1,3})(?:\.?(?:dev|rc)\d*|[ab]\d+)\b", r"\1"),
    (r"(?<=[a-z]{3})\+(?=cuda|gpu|(?:py)?torch)", " + "),
    (r"\b(?:currently|at the moment|right now|for now)\b ?(?!:)", ""),
    (r"\b(are|is) (?:both|also) ", r"\1 "),
    (r",? (?:so )?(?:test |tests )?(?:is |was |will be )?skipped\.?$", ""),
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
    (r"\b(is|are) ((?:supported|available) (?:on|in|with|by) [^,;]*\+)$", r"\1 only \2"),
    (r"\b(?:is|are) (?:only )?(?:supported|available) (?:when|if) ([^,;<]*>)", r"requires \1"),
    (r"\bexactly\b", "=="),
    (r"\b(requires?|needs?): ", r"\1 "),
    (r"^unsupported (?:platform|os|operating system|architecture): ", "unsupported on "),
    (rf" ?({OPERATOR}) ?", r" \1 "),
    (r" +", " "),
    (r"\b(because|since) ([a-z][\w-]*) < ", r"\1 \2 is < "),
    (
        rf"^(?:on ({_PLATFORM})(?:[,:]|(?= (?:the|this|it|we) ))|({_PLATFORM}):) (?!(?:only|needs?|requires?)\b)",
        r"skipped on \1\2: ",
    ),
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
        rf" {_TOO_OLD}(?: for [a-z ]+?)?(?: \(|[,;:] ) ?(?:(?:needs?|requires?) )?"
        rf"(?:(>)|>=|<)? ?({_VERSION})\+?\)?\.?$",
        lambda match: f"requires {match[1]} {match[2] or '>='} {match[3]}",
    ),
    (rf" \( ?((?:{OPERATOR}) {_VERSION}|{_VERSION}\+)\)", r" \1"),
    (r"\b(?:an? )?(?:newer|(?:more )?recent) (?=[\w-]+(?: version)? >)", ""),
    (
        r"^(?:not enough|insufficient) (?:gpu|device) memory(?: \(|[,:] )(?:(?:needs?|requires?) )?(?:>= )?"
        r"(~?[\d.]+ ?[MGT]i?B)(?: needed| required)?\)?\.?$",
        r"requires \1 of free GPU memory",
    ),
    (rf"^(?:the )?(?:cuda )?driver does not support cuda ({_VERSION})\+?$", r"requires driver >= \1"),
    (rf"^(.*?) (?:must|needs to|has to|should) be ((?:{OPERATOR}) |\d)", r"requires \1 \2"),
]
_COMPILED = [(re.compile(pattern, re.IGNORECASE), replacement) for pattern, replacement in _REWRITES]
_FAILED = re.compile(r"could not import '(?P<name>[\w.]+)'(?::(?P<error>.*))?", re.DOTALL)
_NO_MODULE = re.compile(r"No module named '(?P<name>[\w.]+)'")
_NATIVE_ERROR = re.compile(r"shared object|DLL load|\.so\b|driver", re.IGNORECASE)
_MODULE_TOO_OLD = re.compile(
    r"module '(?P<name>[\w.]+)' has __version__ (?P<found>\S+), required is: '(?P<minimum>[^']+)'"
)
_LISTED = re.compile(
    r"(?:.* )?missing (?:required |optional )?(?:package|module|dependenc)\w*(?: requirements?)?: "
    r"(?P<names>[\w.-]+(?:, [\w.-]+)*)",
    re.IGNORECASE,
)
LONGEST_READ = 400
"""Characters. What follows is mostly a tool's output, and the bound keeps the patterns' cost constant."""

_PREFIX = re.compile(r"\s*(?:Skipped: |(?:unittest\.case\.)?SkipTest: )*")
_ASIDE = re.compile(r" [(\[]([^()\[\]]*)[)\]]")
_OBSERVED = r"(?:only )?(?:found|got|have|has|current(?:ly)?|detected|saw|running|installed(?=:| version))\b"
_ADVICE = (
    r"(?:so |please )?(?:skip\w*|see|(?:use |run |uv |python -m )?(?:pip|conda install)|install (?:it|with|via)|try"
    r"|can not (?:run|test)|https?)\b"
)
_BREAK = re.compile(
    rf"(; |\. |: | [-\u2013\u2014]+ |,? (?:because(?: of)?|since|due to|as(?= (?:it|there|no) )) "
    rf"|,? but (?={_OBSERVED}|only |this |the )|,? (?=so )"
    rf"|, (?={_OBSERVED}|{_ADVICE}|requires? |needs? |which |this \w+ (?:has|is) ))",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(r"^skip(?:ping|ped)?(?: this| the)?(?: tests?)?(?:, | as )", re.IGNORECASE)
_REMARK = re.compile(rf"{_OBSERVED}|{_ADVICE}|this (?:\w+ )?(?:has|is)\b|only \d+ (?:found|available)", re.IGNORECASE)

_ELABORATION = re.compile(
    r"(?:for|to|because|since|as|e\.g\.?,?|used (?:by|for|in)|needed (?:by|for)) |[\w/-]*#\d+$"
    r"|.*\b(?:uses|calls|relies on|exercises|launches|(?:is|are) (?:written|implemented) in)\b",
    re.IGNORECASE,
)
"""After a cause, it tells why that matters, and is no second cause."""


def normalise(text: str) -> str:
    """Comparisons become ` >= 9.0` or `9.0+` and `9.0≤`; contractions are spelled out; quotes go. Case is kept."""
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    return text.strip(" .!")


def read_import(reason: str) -> Claim | None:
    if failed := _FAILED.fullmatch(reason):
        return _failed_import(failed["name"], failed["error"] or "")
    if (old := _MODULE_TOO_OLD.fullmatch(reason)) and (minimum := parse_version(old["minimum"])):
        claim = negate(package_version(old["name"], ">=", minimum).required)
        # pytest also skips where a module has no version, and ranks a pre-release below its release.
        return claim if re.fullmatch(r"'[\d.]+(?:\+\w+)?'", old["found"]) else irrefutable(claim)
    if listed := _LISTED.fullmatch(reason):
        return any_of(negate(package(name)) for name in listed["names"].split(", "))
    return None


def _failed_import(name: str, error: str) -> Claim:
    absent = negate(package(name))
    if (missing := _NO_MODULE.search(error)) and missing["name"].partition(".")[0] != name.partition(".")[0]:
        return negate(package(missing["name"]))
    # An installed package may rightly fail to load where a driver or a system library is missing.
    return irrefutable(absent) if _NATIVE_ERROR.search(error) else absent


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
    remarking = on_a_platform = False
    for link, text in clauses:
        remarking = bool(causes) and (bool(_REMARK.match(text)) or (remarking and link == ":"))
        if remarking:
            causes += [UNREAD] if re.search(rf"\b{DEFECT}\b|\bnot (?!run|test)|\bno\b(?!-)", text.lower()) else []
            continue
        clause = Clause.of(text)
        claim = read_clause(clause)
        if describe(claim) and not (on_a_platform and link == ":" and not is_fully_read(claim)):
            on_a_platform = is_fully_read(claim) and _is_a_platform(claim, clause)
            explains = (on_a_platform and link == ":") or _explains(link, clause.text, heading)
            causes += [claim] if causes or explains else [claim, UNREAD]
        elif not causes and link == "(" and re.search(r"\b(?:requires?|required|needs?)\b", heading):
            causes.append(irrefutable(_restatement(clause)))  # "Requires TMA (Hopper+)"
        elif not causes:
            heading += f" {clause.text}"
        elif _ELABORATION.match(text) and not clause.terms and not re.search(COMPLAINT, clause.text):
            continue
        elif not link.startswith(("because", "since", "due")) and not (on_a_platform and link in {":", "(", "-"}):
            causes.append(_restatement(clause))
    return any_of(causes or [UNREAD])


def _is_a_platform(claim: Claim, clause: Clause) -> bool:
    """Whether it claims that this is some platform. What goes wrong there is then no cause of its own."""
    return any(term.sort is Sort.PLATFORM and term.required == claim for term in clause.terms)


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
