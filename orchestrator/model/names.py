"""The names that users give to runs, branches, suites and environments, and the patterns that match them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from orchestrator.model.errors import BadInput

MAX_NAME_LENGTH = 200


def matches(pattern: str, text: str) -> bool:
    first, *rest = pattern.split("*")
    if not rest:
        return text == pattern
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in rest[:-1]:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return text.endswith(rest[-1], position)


class PatternIndex:
    """Finds which of many patterns match a text, without trying each.

    A pattern is filed under its rarest piece between stars, and tried only on texts that have that piece.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        pieces = {pattern: pattern.split("*") for pattern in patterns}
        uses = Counter(piece for its_pieces in pieces.values() for piece in its_pieces)
        self._by_piece: dict[str, list[str]] = defaultdict(list)
        self._end_lengths: set[int] = set()
        self._inner_lengths: set[int] = set()
        for pattern, its_pieces in pieces.items():
            rarest = min(its_pieces, key=lambda piece: (not piece, uses[piece], -len(piece)))
            self._by_piece[rarest].append(pattern)
            is_at_an_end = rarest in (its_pieces[0], its_pieces[-1])
            (self._end_lengths if is_at_an_end else self._inner_lengths).add(len(rarest))

    def matching(self, text: str) -> list[str]:
        held = self._by_piece.keys() & self._pieces_of(text)
        return [pattern for piece in held for pattern in self._by_piece[piece] if matches(pattern, text)]

    def _pieces_of(self, text: str) -> Iterator[str]:
        for length in self._end_lengths:
            yield from (text[:length], text[-length:])
        for length in self._inner_lengths:
            yield from (text[start : start + length] for start in range(len(text) - length + 1))


def checked_name(option: str, name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise BadInput(f"{option} {name!r:.80}: give 1 to {MAX_NAME_LENGTH} printable characters")
    return name


def checked_label(label: str | None) -> str | None:
    if label is not None and checked_name("--label", label).isdecimal():
        raise BadInput(f"--label {label}: a number would read as a run's id; try build-{label}")
    return label
