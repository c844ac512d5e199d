"""The shapes of sentence in which a clause makes a claim: a requirement, an absence, a presence, an exclusion."""

import re
from collections.abc import Callable

from orchestrator.audit.claims.kinds.cuda import SIMULATOR
from orchestrator.audit.claims.kinds.gpu_count import A_GPU
from orchestrator.audit.claims.logic import (
    UNREAD,
    Claim,
    Condition,
    Sort,
    Term,
    all_of,
    any_of,
    describe,
    irrefutable,
    is_fully_read,
    negate,
)
from orchestrator.audit.claims.phrases import HERE, PRESENT, TERM, USUAL_SORTS, Clause, PhraseReader

Read = Callable[[Clause, re.Match[str]], Claim]

DEFECT = (
    r"(?:fail(?:s|ed|ing|ures?)?|broken|breaks|bug(?:s|gy|ged)?|flak[ye]|unstable|unreliable|hangs?|crash(?:es)?"
    r"|segfaults?|slow|times? ?out|misbehaves|flakes|disabled?|todo|fixme|temporar(?:y|ily))"
)
COMPLAINT = rf"\b(?:{DEFECT}|no|not|never|missing|unsupported|unavailable|insufficient|requires?|needs?|only|too)\b"

_BE = r"(?: (?:is|are|was|were))?"
_ON = r"(?:on|in|with|for|under|by|(?<=applies )to|(?<=applicable )to)"
_RUNS = (
    r"(?:works?|runs?|supported|available|implemented|tested|valid|relevant|applicable|applies|enabled|meaningful"
    r"|makes sense|possible|tests?|exists?|meant|intended|defined|present|compatible|support|needed|useful)"
)
_DEVICE = r"(?:the |this |current |the current )?(?:cuda )?(?:device|gpu|accelerator|hardware)(?: \d+)?"
_MISSING = (
    rf"(?:not (?:be )?{PRESENT}|could not be (?:{PRESENT}|imported)|missing|unavailable|absent|unset|undefined"
    r"|not(?= [io]n ))"
)
_PURPOSE = r"(?: (?:to|for) [\w\ue000-\uf8ff ()-]+)?"
_OF_THE_GPU = re.compile(
    rf"^{_DEVICE} |\b(?:device|gpu|accelerator|hardware|arch(?:itecture)?|machine|system|platform)"
    r"(?: \d+| type| model)?$"
)
_ABOUT_THE_TEST = re.compile(
    r"\b(?:only|errors?|exceptions?|raises?|warns?|checks?|verif\w+|expects?|tests? that|fallback|reproduc\w+)\b"
)
_PLACES = {Sort.PLATFORM, Sort.OLDER}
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
    # "The kernel needs FP16" is about its input.
    of_the_test = re.fullmatch(r"(?:(?:this |the )?tests? )?", match.groupdict().get("head") or "")
    exactly = bool(
        re.search(r"\b(?:assumes|expect\w*|targets) (?:[a-z ]+ on )?$", match.string[: match.start("phrase")])
    )
    return negate(PhraseReader(clause, exactly, set(Sort) if of_the_test else USUAL_SORTS).read(match["phrase"]))


def _restriction(clause: Clause, match: re.Match[str]) -> Claim:
    """`only on X`. To run "under" or "in" a tool takes more than its presence."""
    inside = match.string[: match.start("phrase")].endswith((" under ", " in ", " for "))
    reader = PhraseReader(clause, literal=True, sorts=USUAL_SORTS - {Sort.THING} if inside else USUAL_SORTS)
    unmet = negate(reader.read(match["phrase"]))
    terms = map(clause.term, re.findall(TERM, match["phrase"]))
    if " and " not in match["phrase"]:
        return unmet
    if all(term.generation or term.required == A_GPU for term in terms):  # a GPU is of one kind
        return negate(any_of(reader.operands(match["phrase"])))
    # "Only on Ada and Hopper" means either, "only on Linux and Hopper" both: decide only where the two agree.
    return any_of([negate(any_of(reader.operands(match["phrase"]))), all_of([unmet, UNREAD])])


def _supports_only(clause: Clause, match: re.Match[str]) -> Claim:
    """Of "CUDA" or a package, that may be said of a test's parameter."""
    terms = [clause.term(mask) for mask in re.findall(TERM, match["phrase"])]
    is_of_the_machine = all(term.generation or term.sort in {Sort.NEWER, Sort.PLATFORM} for term in terms)
    claim = _restriction(clause, match)
    return claim if is_of_the_machine else irrefutable(claim)


def _label(clause: Clause, match: re.Match[str]) -> Claim:
    """`X only`, `X-specific`. Of a library or a package, that names a backend and not a thing to install."""
    return negate(PhraseReader(clause, literal=True, sorts=USUAL_SORTS - {Sort.THING}).read(match["phrase"]))


def _doubtful(read: Read) -> Read:
    return lambda clause, match: irrefutable(read(clause, match))


def _absence(clause: Clause, match: re.Match[str]) -> Claim:
    """Whatever joins several things, one of them missing would explain the skip."""
    if re.search(rf" for {TERM}$", match.string) and Sort.PLATFORM in clause.sorts(match.string[-1]):
        return UNREAD
    sorts = (
        set(Sort) if re.search(r"(?:not |un)available", match.string) and " for " not in match.string else USUAL_SORTS
    )
    # But a GPU is of one kind, so "no CUDA or ROCm" means neither.
    join = any_of if _are_kinds_of_gpu(clause, match["phrase"]) else all_of
    return negate(join(_whole_operands(PhraseReader(clause, sorts=sorts), match["phrase"])))


def _are_kinds_of_gpu(clause: Clause, phrase: str) -> bool:
    terms = [clause.term(mask) for mask in re.findall(TERM, phrase)]
    has_vendor = any(term.generation and term.sort is Sort.PLATFORM for term in terms)
    return has_vendor and all(term.generation or term.required == A_GPU for term in terms)


def _all_absent(clause: Clause, match: re.Match[str]) -> Claim:
    return negate(any_of(_whole_operands(PhraseReader(clause), match["phrase"])))


def _features(match: re.Match[str]) -> set[Sort]:
    return {Sort.FEATURE, Sort.FORMAT} if _OF_THE_GPU.search(match.string) else {Sort.FEATURE}


def _lacking_feature(clause: Clause, match: re.Match[str]) -> Claim:
    return negate(all_of(_whole_operands(PhraseReader(clause, sorts=_features(match)), match["phrase"])))


def _lacking_device(clause: Clause, match: re.Match[str]) -> Claim:
    reader = PhraseReader(clause, sorts={*_features(match), Sort.NEWER, Sort.POINT})
    return negate(all_of(_whole_operands(reader, match["phrase"])))


def _presence(clause: Clause, match: re.Match[str]) -> Claim:
    """Where eight GPUs are there, so are two."""
    is_versioned = any(
        clause.term(mask).up_to or clause.term(mask).generation for mask in re.findall(TERM, match["phrase"])
    )
    return any_of(_whole_operands(PhraseReader(clause, literal=is_versioned), match["phrase"]))


def _comparison(clause: Clause, match: re.Match[str]) -> Claim:
    """`CC < 9.0` states what is wrong. `numpy < 2` is also how a requirement is written."""
    term = clause.term(match["phrase"])
    if term.sort is not Sort.OLDER:
        return UNREAD
    is_hardware = isinstance(term.required, Condition) and term.required.simulated
    return term.required if is_hardware or term.stated else irrefutable(term.required)


def _exclusion(clause: Clause, match: re.Match[str]) -> Claim:
    """`not supported on X` claims that this is X."""
    reader = PhraseReader(clause, literal=True, sorts=USUAL_SORTS - {Sort.THING, Sort.FEATURE})
    phrase = match["phrase"]
    claim = reader.read(phrase) if " + " in phrase else any_of(reader.operands(phrase))
    # "Fails on CUDA 12.4" names where the failure was seen, not everywhere that it happens.
    points = [term for term in map(clause.term, re.findall(TERM, phrase)) if term.sort is Sort.POINT]
    is_defect = re.search(rf"\b{DEFECT}\b", match.string)
    if is_defect and points and all(term.kin for term in points) and is_fully_read(claim):
        return _with_kin(claim, points, match.string)
    if (
        (is_defect and any(term.literal for term in points))
        or _ABOUT_THE_TEST.search(match.string)
        or not is_fully_read(claim)
    ):
        return irrefutable(claim)
    # A version that isn't supported may stand for those before it too, or with "yet" for those after it.
    is_new = re.search(r"\byet\b", match.string)
    doubtful = [] if "non-" in phrase else [term for term in points if not term.generation]
    others = [term.required if is_new and term.up_to else term.up_to or UNREAD for term in doubtful]
    return any_of([claim, *(all_of([other, UNREAD]) for other in others)])


def _with_kin(claim: Claim, points: list[Term], text: str) -> Claim:
    """A fault that was seen on one kind of GPU. Any other may be as short of memory or of speed."""
    if _ABOUT_THE_TEST.search(text) or re.search(r"\b(?:ooms?|memory|smem|slow|times? ?out|too|even)\b", text):
        return irrefutable(claim)
    return any_of([claim, *(all_of([term.kin or UNREAD, UNREAD]) for term in points)])


def _unsupported(clause: Clause, match: re.Match[str]) -> Claim:
    """`X is not supported`, which of "CUDA 13.1+" may as well mean that the driver is too old for it."""
    terms = map(clause.term, re.findall(TERM, match["phrase"]))
    is_old = (
        (term.sort is Sort.POINT and term.up_to and not term.generation) or term.sort in _PLACES for term in terms
    )
    return _exclusion(clause, match) if all(is_old) else UNREAD


def _unsupported_by_the_code(clause: Clause, match: re.Match[str]) -> Claim:
    """`The kernel does not support SM120` claims that this is one. Said of the machine, it claims the opposite."""
    terms = [clause.term(mask) for mask in re.findall(TERM, match["phrase"])]
    if re.search(rf"{TERM}|{_SURROUNDINGS}", match.groupdict().get("head") or ""):
        return UNREAD
    return _exclusion(clause, match) if all(term.generation for term in terms) else UNREAD


def _platform_limit(clause: Clause, match: re.Match[str]) -> Claim:
    """`Windows has no fork` claims that this is Windows."""
    term = clause.term(match["phrase"])
    is_absence = re.search(r"not (?:be |seem |appear |exist)", match.string)
    if term.kin and not is_absence and not re.search(r"not support(?:ed)?$|supported", match.string):
        return _with_kin(term.literal or term.required, [term], match.string)
    if term.sort not in _PLACES or is_absence:
        return UNREAD
    return (
        irrefutable(term.required) if re.search(r"\b(?:and|or) .*\b(?:not|neither)\b", match.string) else term.required
    )


def _trouble_on_a_platform(clause: Clause, match: re.Match[str]) -> Claim:
    """Whatever goes wrong `on Windows`, the reason claims that this is Windows."""
    others = match.string[: match.start("phrase")] + " " + match.string[match.end("phrase") :]
    terms = [clause.term(mask) for mask in re.findall(TERM, match["phrase"])]
    points = [term for term in terms if term.sort is not Sort.PLATFORM]
    if not all(term.kin for term in points) or Sort.PLATFORM in clause.sorts(others):
        return UNREAD
    claim = any_of(PhraseReader(clause, literal=True).operands(match["phrase"]))
    is_trouble = others.strip() in {"on", "under"} or re.search(_FAULT if points else _TROUBLE, others)
    if not is_trouble or re.search(_ELSEWHERE, others):
        return UNREAD
    return _with_kin(claim, points, others) if points else claim


def _trouble_of_a_vendor(clause: Clause, match: re.Match[str]) -> Claim:
    """`ROCm precision issue` claims that this is ROCm, unless the trouble may be that it isn't here."""
    terms = [clause.term(mask) for mask in re.findall(TERM, match[0])]
    places = [term for term in terms if term.sort is Sort.PLATFORM or term.generation or term.required == A_GPU]
    if len(places) != 1 or not (places[0].generation and places[0].sort is Sort.PLATFORM):
        return UNREAD
    may_be_absent = re.search(rf"{_ELSEWHERE}|{_WANTED}", match[0])
    return places[0].required if re.search(_FAULT, match[0]) and not may_be_absent else UNREAD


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


def _narrowed(clause: Clause, match: re.Match[str]) -> Claim:
    """`Fails on Windows when the path is long`: the second half only picks the cases."""
    if re.search(r"\b(?:only|or)\b", match.string) or _ABOUT_THE_TEST.search(match["state"]):
        return UNREAD
    claim = _read(clause, match["state"])
    return claim if re.search(COMPLAINT, match["state"]) and clause.sorts(match["cases"]) <= {Sort.FORMAT} else UNREAD


def _arrival(clause: Clause, match: re.Match[str]) -> Claim:
    """`Added in CUDA 12.4` claims that this is older, unless what came then is what the test can't bear."""
    term = clause.term(match["phrase"])
    is_unwelcome = re.search(rf"{_TROUBLE}|\b(?:warn|check|chang|behav|deprecat|restrict|break)", match["head"])
    if not term.up_to or term.sort is Sort.OLDER or (is_unwelcome and match["verb"] != "fixed"):
        return UNREAD
    return negate(term.required)


def _whole_operands(reader: PhraseReader, phrase: str) -> list[Claim]:
    """`NVVM bindings are missing` says nothing of NVVM, so a member with unknown words is unknown altogether."""
    return [claim if is_fully_read(claim) else UNREAD for claim in reader.operands(phrase)]


def _frames(*table: tuple[str, Read]) -> list[tuple[re.Pattern[str], Read]]:
    return [(re.compile(pattern), read) for pattern, read in table]


_WORK = r"(?:test|feature|api|kernel|op|operator|path)s?"
_HEAD = r"(?P<head>(?:.* )??)"
_PHRASE = r"(?P<phrase>.+?)"
_UNFIT = (
    rf"(?:not (?:yet |currently |fully |always )?(?:be )?(?:{_RUNS}|working|allowed|used|done)(?: yet)?"
    rf"|unsupported|unavailable|unimplemented|incompatible|{DEFECT})"
)

_TROUBLE = (
    rf"\b(?:{DEFECT}|no|not|unsupported|unavailable|issues?|problems?|errors?|wrong|incorrect|differ\w*|mismatch\w*"
    r"|skip\w*|missing|lacks?|timeouts?|deadlocks?|oom|too|inaccurate|regress\w+|limit\w+|deprecated"
    r"|incompatible|unimplemented)\b"
)
_ELSEWHERE = (
    r"\b(?:only|or|and|also|too$|even|like|as|than|from|other|outside|except|requires?|needs?|expects?|verif\w+|checks?"
    r"|tests? (?:for|that|of)|covers?|reproduc\w+|regression test|specific"
    r"|not running|(?:are|is) not on)\b|^not on "
)
"""Words by which the platform may be the one that the test wants, or one of several."""
_FAULT = (
    rf"\b(?:{DEFECT}|issues?|problems?|wrong|incorrect|differ\w*|mismatch\w*|inaccura\w+|imprecise|tolerances?"
    r"|incomplete|deadlocks?|regress\w+|not yet|not (?:implemented|ready))\b"
)
"""Trouble that something has where it is present."""
_WANTED = (
    rf"\b(?:{PRESENT}|built|import\w*|init\w*|load\w*|missing|unavailable|no|non|without|failed|disabled|old|this"
    rf" (?:system|machine|platform|device|build)|here)\b|{TERM} tests?\b"
)
_SURROUNDINGS = (
    r"\b(?:device|gpu|card|accelerator|hardware|machine|system|platform|host|node|runner|env\w*|arch\w*|driver|toolkit"
    r"|compiler|toolchain|build|version|runtime|setup|config\w*|target|current|installed|your|ci)\b"
)
_TERMS = rf"{TERM}(?:(?:/|,? and |,? or |, ){TERM})*"
_ADVERB = r"(?:(?:currently|still|often|sometimes|may|might|seems to) )?"
_LIMITED = (
    r"(?:(?:does|do|can|will|did) not|ha(?:s|ve) (?:no|(?:\w+ ){0,3}(?:bugs?|issues?|problems?))|lacks?|fails?|hangs?"
    r"|crashes|segfaults|uses|runs out|behaves|gives|produces|is (?:too slow|flaky|broken|buggy)"
    r"|ha(?:s|ve) (?:a )?different|not support|only supports?|supports only|bug|issue)"
)

_FRAMES = _frames(
    (
        rf"{_HEAD}(?:requires?|requiring|needs?|depends on|assumes|must have|must (?:be )?run (?:on|with)) {_PHRASE}",
        _requirement,
    ),
    (rf"{_HEAD}(?:should|needs to|has to) (?:be )?run (?:on|with) {_PHRASE}", _requirement),
    (
        rf"(?:(?:this |the )?(?:tests?|benchmarks?) )?(?:expect(?:s|ed)?|targets|assumes (?:that )?it runs on)"
        rf" {_PHRASE}",
        _requirement,
    ),
    (rf"{_PHRASE}{_BE} (?:required|needed|necessary)(?: (?:for|to(?! (?:be|have) )|by|in) .*)?", _requirement),
    (rf"{_PHRASE} (?:must|needs to|has to) be {PRESENT}{HERE}{_PURPOSE}", _requirement),
    (rf"(?:please )?(?:set|install|export) {_PHRASE} to (?:run|enable|test)\b.*", _requirement),
    (
        rf"{_HEAD}(?:not (?:{_RUNS}|working)|unsupported|unavailable|can not \w+(?: \w+)?|fails|skip\w*)"
        rf" without {_PHRASE}",
        _requirement,
    ),
    (rf"{_HEAD}(?:only (?:be )?(?:{_RUNS} )?|{_RUNS} only ){_ON} {_PHRASE}", _restriction),
    (rf"{_HEAD}only supports? {_PHRASE}", _supports_only),
    (rf"only {_PHRASE}{_BE} (?:supported|allowed)(?: (?:for|by|in) [^\ue000-\uf8ff]*)?", _supports_only),
    (rf"only {_PHRASE} (?:supports?|ha(?:s|ve)|implements?|provides?) .+", _supports_only),
    (rf"(?:this |the )?tests?{_BE}(?: meant| intended| designed)? (?:for|specific to) {_PHRASE}(?: only)?", _label),
    (rf"(?:.* (?:is|are) |(?:.* )?{_RUNS} {_ON} |for |an? )?{_PHRASE}[ -]only(?: {_WORK})?", _label),
    (rf"(?:.* (?:is|are) |an? )?{_PHRASE}[ -]specific(?: tests?)?", _label),
    (rf"{_PHRASE}-(?:specific|only) (?!.*{_FAULT}).*", _doubtful(_label)),
    (rf"only tests? \S+ on {_PHRASE}", _restriction),
    (rf"only (?:checks?|tests?) .* {_ON} {_PHRASE}", _doubtful(_restriction)),
    (rf"{_HEAD}only (?:[a-z]+ ){{1,3}}?on {_PHRASE}", _supports_only),
    (rf"(?:{_DEVICE} )?(?:does not (?:support|have)|lacks|has no) {_PHRASE}", _lacking_device),
    (rf"{_PHRASE}{_BE} (?:not supported|unsupported){HERE}(?: \d+)?", _lacking_feature),
    (rf"{_PHRASE}{_BE} (?:not supported|unsupported) (?:on|by) this (?:machine|system|host)", _lacking_device),
    (rf"neither {_PHRASE}{_BE} {PRESENT}{HERE}", _all_absent),
    (rf"{_PHRASE}{_BE} {_MISSING}{HERE}{_PURPOSE}", _absence),
    (rf"(?:there (?:is|are) |found )?(?:no|missing) {_PHRASE}(?:{_BE} {PRESENT})?{HERE}{_PURPOSE}", _absence),
    (rf"(?:(?:could|can|did) not|unable to|failed to) (?:import|find|load|locate|detect) {_PHRASE}{HERE}", _absence),
    (rf"not (?:running (?:on|in|under)|an?) {_PHRASE}", _absence),
    (rf"(?:not |non-)(?P<phrase>{TERM})", _absence),
    (rf"{_PHRASE}{_BE} {PRESENT}{HERE}", _presence),
    (rf"{_DEVICE} (?:supports|has) {_PHRASE}", _presence),
    (rf"running (?:on|in|under) {_PHRASE}", _exclusion),
    (rf"(?:the |this |installed |found )?(?P<phrase>{TERM})", _comparison),
    (rf"(?:.* )?(?:on|under|in|with) (?P<phrase>{_TERMS})(?: (?!{TERM}).*)?", _trouble_on_a_platform),
    (rf"{_HEAD}{_UNFIT}(?: [a-z\ue000-\uf8ff-]+){{0,3}}? {_ON} (?:versions )?{_PHRASE}(?: yet)?", _exclusion),
    (rf"skip\w* (?:\S+ ){{0,4}}?(?:on|in|under|for) {_PHRASE}", _exclusion),
    (rf"{_PHRASE}{_BE} (?:not (?:yet )?supported|unsupported)(?: yet)?", _unsupported),
    (rf"{_HEAD}(?:{_UNFIT}|not support) {_PHRASE}(?: yet)?", _unsupported),
    (rf"(?P<head>.+ )(?:does|do) not (?:yet )?support {_PHRASE}(?: yet)?", _unsupported_by_the_code),
    (rf"{_PHRASE}{_BE} not (?:yet supported|supported yet)", _unsupported_by_the_code),
    (rf"skip(?:ping)? (?P<phrase>{TERM})", _trouble_on_a_platform),
    (rf"{_PHRASE}{_BE} not supported", _doubtful(_lacking_device)),
    (rf"(?:the )?(?P<phrase>{TERM}) {_ADVERB}{_LIMITED}\b.*", _platform_limit),
    (
        rf"(?P<phrase>{TERM})(?: is)? (?:not (?:yet |currently )?supported|unsupported) (?:for|by|in|with) .*",
        _platform_limit,
    ),
    (rf"{_HEAD}(?P<verb>added|introduced|new|fixed) in (?P<phrase>{TERM})", _arrival),
    (r".*", _trouble_of_a_vendor),
    (r".*", _simulator_mention),
)
_CONDITIONAL_FRAMES = _frames(
    (r"(?P<head>(?:.* )?only(?: \w+){0,3}) (?:when|if) (?P<state>.+)", _runs_only_when),
    (r"(?P<head>(?:skip\w*(?: \w+){0,2} )?)unless (?P<state>.+)", _runs_only_when),
    (r"(?:skip\w*(?: \w+){0,2}|not (?:run|supported|applicable)) (?:when|if) (?P<state>.+)", _skipped_when),
    (r"(?P<state>.+?) when (?P<cases>.+)", _narrowed),
)
