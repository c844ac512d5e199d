"""Prints lines, tables and JSON, with users' text made safe and short. Text never passes through Rich's markup."""

import json
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters drive a terminal, and direction overrides disguise what is printed.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
Cell = str | Text
# Wide enough that a table in a pipe or a CI log is never cut.
_UNBOUNDED_WIDTH = 10_000


def visible(text: str, *, keep_lines: bool = False) -> str:
    text = text.replace("\r\n", "\n")
    if not keep_lines:
        text = re.sub(r"[\n\t]+ *", " ", text)
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


@cache
def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNBOUNDED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def styled(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


def say(*parts: Cell, stderr: bool = False) -> None:
    """One line, which the terminal folds by itself so that it can be searched and copied."""
    console(stderr=stderr).print(Text.assemble(*map(_text, parts)), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, right: Collection[str] = ()) -> Table:
    built = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        built.add_column(styled(header), justify="right" if header in right else "left", overflow="fold")
    for row in rows:
        built.add_row(*map(_text, row))
    return built


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, right: Collection[str] = ()) -> None:
    for segments in console().render_lines(table(headers, rows, right=right), pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console().print(line, soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else styled(cell)
