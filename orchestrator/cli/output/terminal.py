"""Prints lines, tables and JSON, with users' text made safe and short. Text never passes through Rich's markup."""

import json
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters drive a terminal, and direction overrides disguise what is printed.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
Cell = str | Text
# Wide enough that a table in a pipe or a CI log is never cut.
_UNBOUNDED_WIDTH = 10_000
# A test's parameters may hold spaces, and so may a command in backticks.
_WORD = re.compile(r"[^ \[]*::[^ \[]*\[.{0,300}?\](?=[:,.;]?(?: |$))[^ ]*|`(?:farm [^`]+|[^`]{1,70})`[^ ]*|[^ ]+")
_SHELL_WORD = re.compile(r"""(?:--[\w-]+ (?!-))?(?:'[^']*'|"[^"]*"|[^ ])+""")
_EVERYTHING = re.compile("[^ ].*")
_LEAST_HANG = 2
_GAP = 2
# The least that a last column of text needs, since it is folded in place.
_LAST_COLUMN = 28
_NOTHING = ("", "0", "-")
# Where `--config` goes. Some commands read no settings, and a whole `run` or `check` names those of its own job.
_IN_A_MESSAGE = re.compile(r"""(?<!\w)(['"])(?:\\.|[^\\])*?\1|(?P<start>`farm )(?!--config|demo|init|lint|probe)""")
_IN_A_COMMAND = re.compile("(?<=^farm )(?!--config|demo|init|run |check )")
_config_option = ""


class _Whole(Text):
    pass


class _Command(_Whole):
    pass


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
    width = None if is_fitted(stderr=stderr) else _UNBOUNDED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def styled(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


def is_fitted(*, stderr: bool = False) -> bool:
    """Only a terminal's output is: in a pipe each line stays whole, to be searched, whatever COLUMNS says."""
    return (sys.stderr if stderr else sys.stdout).isatty()


def whole(text: str, style: str = "") -> Text:
    """A path, an id or a line of source, which is never folded."""
    return _Whole(visible(text), style)


def repeat_config(file: Path | None) -> None:
    """From now on, the commands that are printed name this file of settings, as the user's did."""
    global _config_option
    _config_option = f"--config {shlex.quote(str(file.absolute()))} " if file else ""


def hinted(message: str) -> str:
    """For the farm's own messages only: the commands in backticks get `--config`. What they quote stays as it is."""
    return _IN_A_MESSAGE.sub(lambda found: found[0] + (_config_option if found["start"] else ""), message)


def command(text: str, style: str = "") -> Text:
    """One that is longer than a line is continued with backslashes, so that it runs as printed."""
    return _Command(visible(_IN_A_COMMAND.sub(lambda _: _config_option, text)), style)


def say(*parts: Cell, stderr: bool = False, hang: int | None = None) -> None:
    """One line. A terminal gets it folded between words, with the rest indented to `hang`."""
    out, texts = console(stderr=stderr), list(map(_text, parts))
    line = Text.assemble(*texts)
    fits = not is_fitted(stderr=stderr) or line.cell_len <= out.width
    for piece in [line] if fits else fold_line(texts, out.width, hang):
        out.print(piece, soft_wrap=True)


def fold_line(parts: Sequence[Text], width: int, hang: int | None = None) -> Iterator[Text]:
    """A word that is longer than a line is left to the terminal, where it can still be copied in one piece."""
    line = Text.assemble(*parts)
    plain = line.plain
    if hang is None:
        hang = len(plain) - len(plain.lstrip()) + 2
    indent = start = end = 0
    tail = ""
    for word in _words(parts, width - hang):
        if end and indent + cell_len(plain[start : word.end]) + len(word.tail) > width:
            yield Text.assemble(" " * indent, line[start:end], tail)
            room = width - cell_len(plain[word.start : word.end]) - len(word.tail)
            start, indent = (
                word.start,
                hang if room >= hang else min(hang, max(_LEAST_HANG, min(room, 2 * _LEAST_HANG))),
            )
        end, tail = word.end, word.tail
    yield Text.assemble(" " * indent, line[start:end])


class _Word(NamedTuple):
    start: int
    end: int
    tail: str
    """What must end the line, if that is folded after this word."""


def _words(parts: Sequence[Text], room: int) -> list[_Word]:
    words: list[_Word] = []
    offset = 0
    for part in parts:
        is_continued = isinstance(part, _Command) and part.cell_len > room
        pattern = _SHELL_WORD if is_continued else _EVERYTHING if isinstance(part, _Whole) else _WORD
        for found in pattern.finditer(part.plain):
            start, end = offset + found.start(), offset + found.end()
            # Indentation of source and a bullet stay with what follows them.
            is_bullet = len(words) == 1 and words[0].end - words[0].start == 1
            if words and (is_bullet or words[-1].end == (offset if pattern is _EVERYTHING else start)):
                start = words.pop().start
            words.append(_Word(start, end, " \\" if is_continued and found.end() < len(part) else ""))
        offset += len(part)
    return words


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    """For a display that is redrawn."""
    built = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        built.add_column(styled(header), overflow="fold")
    for row in rows:
        built.add_row(*map(_text, row))
    return built


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    *,
    right: Collection[str] = (),
    lesser: Sequence[str] = (),
    optional: Sequence[str] = (),
) -> None:
    """No cell is cut. Columns that a terminal has no room for go under their row: the `lesser` ones first.

    The `optional` ones are then left out.
    """
    cells = [dict.fromkeys(headers, Text()) | dict(zip(headers, map(_text, row), strict=False)) for row in rows]
    columns = {header: [row[header] for row in cells] for header in headers}
    widths = {header: max([len(header), *(cell.cell_len for cell in column)]) for header, column in columns.items()}
    shown, last = list(headers), headers[-1]
    if is_fitted():
        if last not in right:
            widths[last] = min(widths[last], _LAST_COLUMN)
        filled = [header for header in headers if any(columns[header]) or not cells]
        ranked = [header for header in filled if header not in (*lesser, *optional)]
        ranked += (header for header in (*lesser, *optional) if header in filled)
        shown = sorted(_with_room(ranked, widths, console().width), key=headers.index)
    for row in [None, *cells]:
        line: list[Text] = []
        hang = 0
        for header in shown:
            cell = styled(header, "bold") if row is None else row[header]
            padding = " " * (widths[header] - cell.cell_len)
            hang = sum(part.cell_len for part in line)
            line += [Text(padding), cell] if header in right else [cell, Text(padding)]
            line.append(Text(" " * _GAP))
        while line and not line[-1].plain.strip():
            line.pop()
        say(*line, hang=hang if shown[-1] == last else None)
        below = [it for it in headers if row and it not in (*shown, *optional) and row[it].plain not in _NOTHING]
        if row and below:
            named = (Text.assemble((f"{header}: ", "dim"), row[header]) for header in below)
            say("    ", Text("; ").join(named))


def _with_room(ranked: Sequence[str], widths: Mapping[str, int], room: int) -> Iterator[str]:
    for header in ranked:
        if widths[header] <= room or header == ranked[0]:
            room -= widths[header] + _GAP
            yield header


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else styled(cell)
