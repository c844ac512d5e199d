"""The names that users give to runs, branches, suites and environments, and the patterns that match them."""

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


def checked_name(option: str, name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise BadInput(f"{option} {name!r:.80}: give 1 to {MAX_NAME_LENGTH} printable characters")
    return name


def checked_label(label: str | None) -> str | None:
    if label is not None and checked_name("--label", label).isdecimal():
        raise BadInput(f"--label {label}: a number would read as a run's id; try build-{label}")
    return label
