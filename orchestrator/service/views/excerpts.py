"""The lines of a job's own source around a skip or a failure."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

LINES_BEFORE = 6
LINES_AFTER = 3
MAX_LINE_LENGTH = 400
MAX_LINE_DIGITS = 7


@dataclass(frozen=True)
class Excerpt:
    file: str
    line: int
    first_line: int
    lines: list[str]


def excerpt_at(location: str, root: Path, cache: Path) -> Excerpt | None:
    """Tests and pushed runs say where things are, so nothing outside a source in the farm's cache is ever read."""
    file, _, number = location.rpartition(":")
    if not number.isdecimal() or len(number) > MAX_LINE_DIGITS:
        return None
    line = int(number)
    first = max(line - LINES_BEFORE, 1)
    try:
        path = (root / file).resolve()
        if path.suffix != ".py" or not all(path.is_relative_to(folder.resolve()) for folder in (root, cache)):
            return None
        with path.open(encoding="utf-8-sig", errors="replace") as source:
            lines = [text.rstrip()[:MAX_LINE_LENGTH] for text in islice(source, first - 1, line + LINES_AFTER)]
    except (OSError, ValueError):
        return None
    return Excerpt(file, line, first, lines) if first + len(lines) > line else None
