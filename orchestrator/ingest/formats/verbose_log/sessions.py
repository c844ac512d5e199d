"""Finds pytest's sessions in a CI log, and strips what the CI service added to their lines."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.ingest.text import LOG_LINES
from orchestrator.model.errors import BadInput

PROGRESS = "progress"
SUMMARY = "short test summary info"
HEADER = "= test session starts ="

_DECORATION = re.compile(
    r"\x1b\[8mha:[^\x1b\n]*+"  # Jenkins' hidden notes
    r"|(?:\x1b|\^\[(?=\[[0-9;]*+[mK]))\[[0-9;?]*+[A-Za-z]"  # colours, also as `gh run view` spells them
    r"|\x1b[\]_][^\x07\x1b\n]*+(?:\x07|\x1b\\)?"  # terminal progress, links and Buildkite's times
    r"|section_(?:start|end):\d++:[^\r\n]{0,200}+\r"  # GitLab's sections
    r"|##\[(?:error|warning)\]"
)
_DAY_AND_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*+(?:Z|[+-]\d\d:?\d\d)?"
_GITLAB_CONTINUATION = re.compile(rf"\r?\n{_DAY_AND_TIME} [0-9a-f]{{2}}[OE]\+")
_STAMP = re.compile(
    rf"^(?:[^\t\n]{{0,200}}+\t[^\t\n]{{0,200}}+\t)?\ufeff?\[?{_DAY_AND_TIME}\]?(?: [0-9a-f]{{2}}[OE](?= |$))?(?: |$)",
    re.MULTILINE,
)
_HEADING = re.compile(r"=++ (.{1,300}) =++")
_CLOSING = re.compile(r"(no tests \w+|\d[\w ,/()]*) in \d[\d.]*(?:s| seconds)(?: \([^()]*\))?")
_COUNT = re.compile(r"(\d{1,9}) ([a-z ]+)")
_SECTIONS = frozenset({"ERRORS", "FAILURES", "XFAILURES", "PASSES", "XPASSES", "RERUNS", "warnings summary", SUMMARY})


@dataclass
class Session:
    sections: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    counts: dict[str, int] | None = None
    """From the closing line, by pytest's word. None where the log ends first."""
    banners: list[str] = field(default_factory=list)
    """What pytest said of stopping early."""


def sessions(text: str) -> Iterator[Session]:
    lines = iter(_plain_lines(text))
    for line in lines:
        if HEADER in line:
            yield _read_session(lines, _prefix_like(line.partition(HEADER)[0].rstrip("=")))


def _plain_lines(text: str) -> list[str]:
    # Looking for its beginnings first is many times quicker than trying the pattern at each character.
    if any(start in text for start in ("\x1b", "^[", "section_", "##[")):
        text = _DECORATION.sub("", text)
    text = _GITLAB_CONTINUATION.sub("", text)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\xa0", " ")  # From a log that was copied out of a web page.
    if text.count("\n") > LOG_LINES:
        raise BadInput(f"past the limit of {LOG_LINES:,} lines for a log; give only pytest's step, or its JUnit XML")
    return _STAMP.sub("", text).split("\n")


def _prefix_like(prefix: str) -> re.Pattern[str] | None:
    """What stands before pytest's first line stands before the others, with other digits: a clock, a service's name."""
    if not prefix or len(prefix) > 300:
        return None
    pieces = re.split(r"\d+", prefix.rstrip())
    gap = len(prefix) - len(prefix.rstrip())
    return re.compile(r"\d++".join(map(re.escape, pieces)) + rf"\s{{0,{gap}}}")


def _read_session(lines: Iterator[str], prefix: re.Pattern[str] | None) -> Session:
    session, section = Session(), PROGRESS
    nested = 0  # A test can run pytest, and then its output holds a whole session.
    for line in lines:
        if prefix and (found := prefix.match(line)):
            line = line[found.end() :]
        line = line.rstrip()
        title = heading[1] if line.startswith("=") and (heading := _HEADING.fullmatch(line)) else ""
        closing = _CLOSING.fullmatch(title) if title else None
        if HEADER in line and line.endswith("="):
            nested += 1
        elif nested:
            nested -= bool(closing)
        elif closing:
            session.counts = {word.strip(): int(count) for count, word in _COUNT.findall(closing[1])}
            break
        elif title in _SECTIONS:
            section = title
        elif line.startswith(("!!", "! ")) and line.endswith("!"):
            session.banners.append(line.strip("! "))
        else:
            session.sections[section].append(line)
    return session
