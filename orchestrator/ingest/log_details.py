"""Reads what pytest prints after the tests: tracebacks and the short summary."""

import re
from collections.abc import Container, Iterator
from typing import NamedTuple

from orchestrator.ingest.log_progress import SUBTEST_WORD, WORD, plain_word, without_thread_remark

_TITLE = re.compile(r"_++ (.+) _++")
_RULE = re.compile(r"(?:-{3,}+ .+ -++|={3,}+ .+ =++)")
_ENTRY = re.compile(rf"({WORD}) (?:at \w++ of )?|(?:[(\[].{{0,500}}? )?({SUBTEST_WORD})")
_FOLDED = re.compile(r"\[(\d{1,9})\] (.{1,1000}?)(?::(\d{1,9}))?:(?: |$)")
_MOST_SPACES = 200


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
