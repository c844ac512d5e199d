"""The shapes of sentence in which a clause makes a claim: a requirement, an absence, a presence, an exclusion."""

import re
from collections.abc import Callable

from orchestrator.audit.claims.kinds.cuda import SIMULATOR
from orchestrator.audit.claims.logic import (
    UNREAD,
    Claim,
    Condition,
    Sort,
    all_of,
    any_of,
    describe,
    irrefutable,
    is_fully_read,
    negate,
)
from orchestrator.audit.claims.phrases import EVERY_SORT, HERE, PRESENT, TERM, Clause, PhraseReader

Read = Callable[[Clause, re.Match[str]], Claim]

DEFECT = (
    r"(?:fail(?:s|ed|ing|ures?)?|broken|breaks|bug(?:s|gy|ged)?|flak[ye]|unstable|unreliable|hangs?|crash(?:es)?"
    r"|segfaults?|slow|times out|disabled?|todo|fixme|temporar(?:y|ily))"
)
COMPLAINT = rf"\b(?:{DEFECT}|no|not|never|missing|unsupported|unavailable|insufficient|requires?|needs?|only|too)\b"

_BE = r"(?: (?:is|are|was|were))?"
_ON = r"(?:on|in|with|for|under|by|(?<=applies )to|(?<=applicable )to)"
_RUNS = (
    r"(?:works?|runs?|supported|available|implemented|tested|valid|relevant|applicable|applies|enabled|meaningful"
    r"|makes sense|possible|tests?|exists?|meant|intended|defined|present)"
)
_DEVICE = r"(?:the |this |current |the current )?(?:cuda )?(?:device|gpu|hardware)(?: \d+)?"
_MISSING = (
    rf"(?:not (?:be )?{PRESENT}|could not be (?:{PRESENT}|imported)|missing|unavailable|absent|unset|undefined"
    r"|not(?= [io]n ))"
)
_PURPOSE = r"(?: (?:to|for) [a-z_ ()-]+)?"
_ABOUT_THE_TEST = re.compile(
    r"\b(?:only|errors?|exceptions?|raises?|warns?|checks?|verif\w+|expects?|tests? that|fallback)\b"
)
_HEDGE = re.compile(r"\b(?:if|when|unless|except|whether|otherwise|but|however|although|instead)\b")


def read_clause(clause: Clause) -> Claim:
    """Why the test was skipped, by this clause alone."""
    if not clause.terms:
        return UNREAD
    parts = [_read(clause, part) for part in re.split(r",? (?:or|and) |, ", clause.text)]
    if all(map(describe, parts)):
        return any_of(parts)
    claim = _read(clause, clause.text) if len(parts) > 1 else parts[0]
    return claim if describe(claim) else irrefutable(any_of(parts))


def _read(clause: Clause, text: str) -> Claim:
    frames = _CONDITIONAL_FRAMES if _HEDGE.search(text) else _FRAMES
    for pattern, read in frames:
        match = pattern.fullmatch(text)
        if match and describe(claim := read(clause, match)):
            another_complaint = re.search(rf"{COMPLAINT}.*(?:,| and\b| or\b)", match.groupdict().get("head") or "")
            return irrefutable(claim) if another_complaint else claim
    return UNREAD


def _requirement(clause: Clause, match: re.Match[str]) -> Claim:
    if re.search(r"\b(?:not|no|never|no longer|may|might|used to) $", match.groupdict().get("head") or ""):
        return UNREAD
    if match.start("phrase") == 0 and match["phrase"].startswith("no "):
        return UNREAD
    return negate(PhraseReader(clause).read(match["phrase"]))


def _restriction(clause: Clause, match: re.Match[str]) -> Claim:
    """`only on X`. To run "under" or "in" a tool takes more than its presence."""
    inside = match.string[: match.start("phrase")].endswith((" under ", " in ", " for "))
    reader = PhraseReader(clause, literal=True, sorts=EVERY_SORT - {Sort.THING} if inside else EVERY_SORT)
    unmet = negate(reader.read(match["phrase"]))
    if " and " not in match["phrase"]:
        return unmet
    # "Only on Ada and Hopper" means either, "only on Linux and Hopper" both: decide only where the two agree.
    return any_of([negate(any_of(reader.operands(match["phrase"]))), all_of([unmet, UNREAD])])


def _label(clause: Clause, match: re.Match[str]) -> Claim:
    """`X only`, `X-specific`. Of a library or a package, that names a backend and not a thing to install."""
    return negate(PhraseReader(clause, literal=True, sorts=EVERY_SORT - {Sort.THING}).read(match["phrase"]))


def _doubtful(read: Read) -> Read:
    return lambda clause, match: irrefutable(read(clause, match))


def _absence(clause: Clause, match: re.Match[str]) -> Claim:
    """Whatever joins several things, one of them missing would explain the skip."""
    return negate(all_of(_whole_operands(PhraseReader(clause), match["phrase"])))


def _all_absent(clause: Clause, match: re.Match[str]) -> Claim:
    return negate(any_of(_whole_operands(PhraseReader(clause), match["phrase"])))


def _lacking_feature(clause: Clause, match: re.Match[str]) -> Claim:
    return negate(all_of(_whole_operands(PhraseReader(clause, sorts={Sort.FEATURE}), match["phrase"])))


def _lacking_device(clause: Clause, match: re.Match[str]) -> Claim:
    reader = PhraseReader(clause, sorts={Sort.FEATURE, Sort.NEWER, Sort.POINT})
    return negate(all_of(_whole_operands(reader, match["phrase"])))


def _presence(clause: Clause, match: re.Match[str]) -> Claim:
    return any_of(_whole_operands(PhraseReader(clause, literal=True), match["phrase"]))


def _comparison(clause: Clause, match: re.Match[str]) -> Claim:
    """`CC < 9.0` states what is wrong. `numpy < 2` is also how a requirement is written."""
    term = clause.term(match["phrase"])
    if term.sort is not Sort.OLDER:
        return UNREAD
    is_hardware = isinstance(term.required, Condition) and term.required.simulated
    return term.required if is_hardware or term.stated else irrefutable(term.required)


def _exclusion(clause: Clause, match: re.Match[str]) -> Claim:
    """`not supported on X` claims that this is X."""
    reader = PhraseReader(clause, literal=True, sorts=EVERY_SORT - {Sort.THING, Sort.FEATURE})
    phrase = match["phrase"]
    claim = reader.read(phrase) if " + " in phrase else any_of(reader.operands(phrase))
    # "Fails on CUDA 12.4" names where the failure was seen, not everywhere that it happens.
    vague = Sort.POINT in clause.sorts(phrase) or _ABOUT_THE_TEST.search(match.string)
    return irrefutable(claim) if vague or not is_fully_read(claim) else claim


def _unsupported(clause: Clause, match: re.Match[str]) -> Claim:
    """`X is not supported`, which of "CUDA 13.1+" may as well mean that the driver is too old for it."""
    return _exclusion(clause, match) if clause.sorts(match["phrase"]) <= {Sort.PLATFORM, Sort.OLDER} else UNREAD


def _platform_limit(clause: Clause, match: re.Match[str]) -> Claim:
    """`Windows has no fork` claims that this is Windows."""
    return _exclusion(clause, match) if clause.term(match["phrase"]).sort is Sort.PLATFORM else UNREAD


def _simulator_mention(clause: Clause, match: re.Match[str]) -> Claim:
    """Whatever a reason says of the simulator, being on it is the likely cause."""
    mentioned = any(clause.term(mask).required is SIMULATOR for mask in re.findall(TERM, match[0]))
    return irrefutable(SIMULATOR) if mentioned else UNREAD


def _runs_only_when(clause: Clause, match: re.Match[str]) -> Claim:
    named = re.findall(TERM, match["head"])
    state = re.sub(r"^it\b", named[0], match["state"]) if len(named) == 1 else match["state"]
    claim = _read(clause, state)
    return negate(claim) if is_fully_read(claim) else UNREAD


def _skipped_when(clause: Clause, match: re.Match[str]) -> Claim:
    return _read(clause, match["state"])


def _whole_operands(reader: PhraseReader, phrase: str) -> list[Claim]:
    """`NVVM bindings are missing` says nothing of NVVM, so a member with unknown words is unknown altogether."""
    return [claim if is_fully_read(claim) else UNREAD for claim in reader.operands(phrase)]


def _frames(*table: tuple[str, Read]) -> list[tuple[re.Pattern[str], Read]]:
    return [(re.compile(pattern), read) for pattern, read in table]


_HEAD = r"(?P<head>(?:.* )??)"
_PHRASE = r"(?P<phrase>.+?)"
_UNFIT = (
    rf"(?:not (?:yet |currently |fully )?(?:be )?(?:{_RUNS}|working|allowed|compatible|used|done|needed)(?: yet)?"
    rf"|unsupported|unavailable|unimplemented|incompatible|{DEFECT})"
)

_FRAMES = _frames(
    (
        rf"{_HEAD}(?:requires?|requiring|needs?|depends on|assumes|must have|must be run (?:on|with)) {_PHRASE}",
        _requirement,
    ),
    (rf"{_PHRASE}{_BE} (?:required|needed|necessary)(?: (?:for|to(?! (?:be|have) )|by|in) .*)?", _requirement),
    (rf"{_PHRASE} (?:must|needs to|has to) be {PRESENT}{HERE}{_PURPOSE}", _requirement),
    (rf"(?:please )?(?:set|install|export) {_PHRASE} to (?:run|enable|test)\b.*", _requirement),
    (
        rf"{_HEAD}(?:not (?:{_RUNS}|working)|unsupported|unavailable|can not \w+(?: \w+)?) without {_PHRASE}",
        _requirement,
    ),
    (rf"{_HEAD}(?:only (?:be )?(?:{_RUNS} )?|{_RUNS} only ){_ON} {_PHRASE}", _restriction),
    (rf"{_HEAD}only supports? {_PHRASE}", _doubtful(_restriction)),
    (rf"(?:this |the )?tests?{_BE}(?: meant| intended| designed)? (?:for|specific to) {_PHRASE}(?: only)?", _label),
    (rf"(?:.* (?:is|are) |(?:.* )?{_RUNS} {_ON} |for |an? )?{_PHRASE}[ -]only(?: (?:tests?|features?|apis?))?", _label),
    (rf"(?:.* (?:is|are) |an? )?{_PHRASE}[ -]specific(?: tests?)?", _label),
    (rf"{_PHRASE}-(?:specific|only) .*", _doubtful(_label)),
    (rf"only tests? \S+ on {_PHRASE}", _restriction),
    (rf"only (?:checks?|tests?) .* {_ON} {_PHRASE}", _doubtful(_restriction)),
    (rf"(?:{_DEVICE} )?(?:does not (?:support|have)|lacks|has no) {_PHRASE}", _lacking_device),
    (rf"{_PHRASE}{_BE} (?:not supported|unsupported){HERE}(?: \d+)?", _lacking_feature),
    (rf"neither {_PHRASE}{_BE} {PRESENT}{HERE}", _all_absent),
    (rf"{_PHRASE}{_BE} {_MISSING}{HERE}{_PURPOSE}", _absence),
    (rf"(?:there (?:is|are) |found )?(?:no|missing) {_PHRASE}(?:{_BE} {PRESENT})?{HERE}{_PURPOSE}", _absence),
    (rf"(?:(?:could|can|did) not|unable to|failed to) (?:import|find|load|locate|detect) {_PHRASE}{HERE}", _absence),
    (rf"not (?:running (?:on|in|under)|an?) {_PHRASE}", _absence),
    (rf"{_PHRASE}{_BE} {PRESENT}{HERE}", _presence),
    (rf"{_DEVICE} (?:supports|has) {_PHRASE}", _presence),
    (rf"running (?:on|in|under) {_PHRASE}", _exclusion),
    (rf"(?:the |this |installed |found )?(?P<phrase>{TERM})", _comparison),
    (rf"{_HEAD}{_UNFIT}(?: [a-z-]+){{0,3}}? {_ON} (?:versions )?{_PHRASE}(?: yet)?", _exclusion),
    (rf"skip\w* (?:\S+ ){{0,3}}?(?:on|in|under|for) {_PHRASE}", _exclusion),
    (rf"{_PHRASE}{_BE} (?:not (?:yet )?supported|unsupported)(?: yet)?", _unsupported),
    (rf"{_HEAD}(?:{_UNFIT}|not support) {_PHRASE}(?: yet)?", _unsupported),
    (rf"{_PHRASE}{_BE} not supported", _doubtful(_lacking_device)),
    (rf"(?:the )?(?P<phrase>{TERM}) (?:(?:does|can|will) not|has no|lacks) .*", _platform_limit),
    (r".*", _simulator_mention),
)
_CONDITIONAL_FRAMES = _frames(
    (r"(?P<head>(?:.* )?only(?: \w+){0,3}) (?:when|if) (?P<state>.+)", _runs_only_when),
    (r"(?P<head>(?:skip\w*(?: \w+){0,2} )?)unless (?P<state>.+)", _runs_only_when),
    (r"(?:skip\w*(?: \w+){0,2}|not (?:run|supported|applicable)) (?:when|if) (?P<state>.+)", _skipped_when),
)
