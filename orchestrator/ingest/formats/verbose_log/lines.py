"""Reads what `pytest -v` prints: a line for each test, then tracebacks and the short summary."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

FAILED_IN_THREADS = "PARALLEL FAILED"
"""pytest-run-parallel's word for a failure, which pytest then counts and lists among the errors."""
WORD = rf"PARALLEL PASSED|{FAILED_IN_THREADS}|PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN"
_THREAD_UNSAFE = re.compile(r"(PASSED|FAILED) \(?\[thread-unsafe\]: ")
_NEXT_ID = re.compile(r" (?=[^\s:]{1,500}?\.\w{1,8}::)")
SUBTEST_WORD = r"SUB(?:PASS|X?FAIL|SKIP|XPASS)(?:P?ED)?"
_METER = r"\[ *+(?:\d++%|\d++ ?/ ?\d++)\]"
_TRAILING_METER = re.compile(rf"(?:(?<!\S){_METER}| \d[\d.]{{0,12}}(?:us|ms|s)| \d{{1,4}}[mh] \d\d?[sm])$")
_WORKER = re.compile(rf"\[(gw\d++)\](?: {_METER}| ++(?:\d++[mh] )?\d[\d.]*+(?:[mu]?s|m))? ++")
_WORKER_VERDICT = re.compile(rf"({WORD}) (.++)")
_ADDRESS = re.compile(r"((?:[A-Za-z]:)?[^\s:][^:]{0,500}?\.\w{1,8}|)::[^\s\[]++")
_BRACKET = re.compile(r"[\[\]]")
_POSSIBLE_END = re.compile(r"\](?= )")
_SUBTEST = re.compile(SUBTEST_WORD)
_AFTER_ID = re.compile(rf"(?: <- .{{1,500}}?\.\w{{1,8}})? (?:{WORD})(?: \(|$)| <- \S++$")
_ORIGIN = re.compile(r" <- .{1,500}?\.\w{1,8}(?= |$)")
_VERDICT = re.compile(rf"(?<!SUB)({WORD})(?= \(|$)", re.MULTILINE)
_VERDICT_BEFORE_OUTPUT = re.compile(rf"^({WORD})", re.MULTILINE)
_VERDICT_WITHIN_OUTPUT = re.compile(rf"(?<!SUB)({WORD})")
_COLLECTED = re.compile(
    r"(?:collecting \.\.\. )?collected (\d{1,9}) items?((?: / \d{1,9} \w++)*+)$"
    r"|\d++ workers? \[(\d{1,9}) items?\]$|gw0 \[(\d{1,9})\]"
)
_TITLE = re.compile(r"_++ (.+) _++")
_RULE = re.compile(r"(?:-{3,}+ .+ -++|={3,}+ .+ =++)")
_ENTRY = re.compile(rf"({WORD}) (?:at \w++ of )?|(?:[(\[].{{0,500}}? )?({SUBTEST_WORD})")
_FOLDED = re.compile(r"\[(\d{1,9})\] (.{1,1000}?)(?::(\d{1,9}))?:(?: |$)")
_MOST_SPACES = 200


class Event(NamedTuple):
    test: str
    word: str
    remark: str | None = None
    """The reason in brackets after the word. pytest cuts it to the terminal's width, or with -vv wraps it."""


@dataclass
class Progress:
    events: list[Event] = field(default_factory=list)
    """In pytest's order. A test can have several: reruns, subtests, a failed teardown."""
    started: list[str] = field(default_factory=list)
    crashed: set[str] = field(default_factory=set)
    selected: int | None = None
    skipped_collectors: int | None = None
    """As the header counts them. Under xdist it doesn't."""
    root: str = ""


def plain_word(word: str) -> str:
    return "PASSED" if word == "PARALLEL PASSED" else word


def without_thread_remark(line: str) -> str:
    """pytest-run-parallel says after the verdict why a test ran alone, in free text that the id may follow."""
    if "[thread-unsafe]: " not in line or not (found := _THREAD_UNSAFE.search(line)):
        return line
    before = line[: found.start()]
    if "::" not in before and (gap := _NEXT_ID.search(line, found.end() - 1)):
        return before + found[1] + line[gap.start() :]
    return before + found[1] + line[len(_without_meter(line)) :]


def read_progress(lines: list[str]) -> Progress:
    lines = list(map(without_thread_remark, lines))
    progress = _read_header(lines)
    _read_workers(lines, progress)
    distributed = bool(progress.events)
    for test, output in _output_by_test(lines):
        progress.started.append(test)
        if not distributed:
            progress.events.extend(_events(test, output))
    return progress


def _read_header(lines: list[str]) -> Progress:
    progress = Progress()
    for line in lines:
        if line.startswith("rootdir: "):
            progress.root = line.removeprefix("rootdir: ").partition(", configfile: ")[0]
        elif found := _COLLECTED.match(line):
            deselected = re.search(r"(\d+) deselected", found[2] or "")
            progress.selected = int(found[1] or found[3] or found[4]) - (int(deselected[1]) if deselected else 0)
            if found[1]:
                skipped = re.search(r"(\d+) skipped", found[2])
                progress.skipped_collectors = int(skipped[1]) if skipped else 0
            break
    return progress


def _read_workers(lines: list[str], progress: Progress) -> None:
    """xdist fails the test of a worker that went down."""
    down = set()
    for line in lines:
        if not (worker := _WORKER.search(line)):
            continue
        if line.startswith("node down: ", worker.end()):
            down.add(worker[1])
        elif event := _worker_event(line, worker):
            progress.events.append(event)
            if worker[1] in down and event.word == "FAILED":
                progress.crashed.add(event.test)


def _worker_event(line: str, worker: re.Match[str]) -> Event | None:
    if verdict := _WORKER_VERDICT.match(line, worker.end()):
        return Event(_without_origin(verdict[2]), plain_word(verdict[1]))
    if subtest := _SUBTEST.search(line, worker.end()):
        rest = line[subtest.end() :]
        address = rest.find("::", max(rest.find(".py::"), 0))
        return Event(_without_origin(rest[rest.rfind(" ", 0, address) + 1 :]), subtest[0]) if address >= 0 else None
    return None


def _without_origin(text: str) -> str:
    """-vv adds ` <- base.py` to an inherited test."""
    return text if text.endswith("]") else text.rpartition(" <- ")[0] or text


def _output_by_test(lines: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each line that starts with an id, and what follows up to the next: the verdict, and under -s any output."""
    test, output = None, list[str]()
    for line in lines:
        plain = _without_meter(line)
        if "::" in line and (end := _end_of_id(plain, captured=plain != line)):
            if test:
                yield test, output
            origin = _ORIGIN.match(plain, end)
            test, output = plain[:end], [plain[(origin.end() if origin else end) + 1 :]]
        elif test:
            output.append(plain)
    if test:
        yield test, output


def _without_meter(line: str) -> str:
    meter = _TRAILING_METER.search(line, max(len(line) - 30, 0))
    return line[: meter.start()].rstrip() if meter else line


def _end_of_id(line: str, captured: bool) -> int | None:
    address = _ADDRESS.match(line)
    if not address:
        return None
    start = address.end()
    if " " in address[1] and " " not in line[start:]:
        return None  # Nothing follows the id, as in xdist's verdicts, which are half of its lines.
    end: int | None = start
    if line.startswith("[", start):
        first, second = (_end_before_verdict, _balanced_end) if captured else (_balanced_end, _end_before_verdict)
        end = first(line, start) or second(line, start) or line.rfind("]") + 1
    if " " in address[1] and not (end and _AFTER_ID.match(line, end)):
        return None  # A sentence that mentions a test.
    return end


def _end_before_verdict(line: str, start: int) -> int | None:
    ends = (found.end() for found in _POSSIBLE_END.finditer(line, start))
    return next((end for end in ends if _AFTER_ID.match(line, end)), None)


def _balanced_end(line: str, start: int) -> int | None:
    depth = 0
    for bracket in _BRACKET.finditer(line, start):
        depth += 1 if bracket[0] == "[" else -1
        if depth <= 0 and line[bracket.end() : bracket.end() + 1] in ("", " "):
            return bracket.end()
    return None


def _events(test: str, output: list[str]) -> Iterator[Event]:
    text = "\n".join(output).rstrip()
    subtests = _SUBTEST.findall(text) if "SUB" in text else []
    yield from (Event(test, word) for word in subtests)
    if verdict := _verdict(text, guess=not subtests):
        yield Event(test, plain_word(verdict[1]), _remark(text[verdict.end() :]))


def _verdict(text: str, guess: bool) -> re.Match[str] | None:
    """A test's own output can hold the same words. pytest's comes last, but for what the teardown prints."""
    first = _VERDICT.match(text)
    if first and text.startswith(" (", first.end()):
        return first
    for pattern in (_VERDICT, _VERDICT_BEFORE_OUTPUT, _VERDICT_WITHIN_OUTPUT) if guess else (_VERDICT,):
        if found := list(pattern.finditer(text)):
            own_line = [match for match in found if match.start() == 0 or text[match.start() - 1] == "\n"]
            return found[-1] if found[-1].end() == len(text) else (own_line or found)[-1]
    return None


def _remark(text: str) -> str | None:
    """Under -s a teardown's output can follow the bracket, so the remark ends where its brackets balance."""
    if not text.startswith((" (", "\n(")):
        return None
    first_line = text.partition("\n")[0]
    if first_line.endswith("...)"):
        return first_line[2:-1]
    depth = 0
    for bracket in re.finditer(r"[()]", text):
        depth += 1 if bracket[0] == "(" else -1
        if depth == 0:
            ends_line = text[bracket.end() : bracket.end() + 1] in ("", "\n")
            return text[2 : bracket.start()].replace("-\n", "-").replace("\n", " ") if ends_line else None
    return None


class Entry(NamedTuple):
    word: str
    text: str


class SkipGroup(NamedTuple):
    """Skips that -rs folded into one line."""

    size: int
    file: str
    line: str | None
    reason: str


def tracebacks(lines: list[str]) -> Iterator[tuple[str, str]]:
    """Each title with its traceback, without the captured output."""
    title, body, ended = None, list[str](), False
    for line in lines:
        if line.startswith("_") and (found := _TITLE.fullmatch(line)) and found[1].strip("_ "):
            if title:
                yield title, "\n".join(body)
            title, body, ended = found[1], [], False
        elif _RULE.fullmatch(line):
            ended = True
        elif not ended:
            body.append(line)
    if title:
        yield title, "\n".join(body)


def title_of(test: str) -> str:
    address, bracket, parameters = test.partition("::")[2].partition("[")
    return address.replace("::", ".") + bracket + parameters


def entries(lines: list[str]) -> list[Entry]:
    """A reason of several lines runs on below its entry."""
    found: list[tuple[str, list[str]]] = []
    running_on = False
    for line in map(without_thread_remark, lines):
        if entry := _ENTRY.match(line):
            found.append((plain_word(entry[1] or entry[2]), [line[entry.end() :]]))
            running_on = True
        elif _RULE.fullmatch(line):
            running_on = False
        elif running_on:
            found[-1][1].append(line)
    return [Entry(word, "\n".join(text)) for word, text in found]


def skip_group(entry: Entry) -> SkipGroup | None:
    folded = _FOLDED.search(entry.text, 0, 2000) if "SKIP" in entry.word else None
    if not folded or (entry.word == "SKIPPED" and folded.start()):
        return None
    return SkipGroup(int(folded[1]), folded[2].replace("\\", "/"), folded[3], entry.text[folded.end() :])


def test_and_message(entry: Entry, tests: Container[str]) -> tuple[str, str] | None:
    """Ids and messages can both hold ` - `, so only a known id tells where one ends."""
    text = entry.text
    if entry.word.startswith("SUB"):
        text = text[text.rfind(" ", 0, max(text.find(".py::"), 0)) + 1 :]
    ends = [found.start() for found, _ in zip(re.finditer(r"[ \n]|\Z", text), range(_MOST_SPACES), strict=False)]
    for end in reversed(ends):
        if text[:end] in tests:
            return text[:end], text[end:].removeprefix(" -").strip()
    return None
