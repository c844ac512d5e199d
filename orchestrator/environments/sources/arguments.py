"""Points the paths among a user's pytest arguments at the job's copy of the source."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.environments.sources.package_folders import package_folders
from orchestrator.environments.sources.snapshots import locate
from orchestrator.model.errors import BadInput
from orchestrator.model.suite import Suite

_TAKES_TEXT = re.compile(r"-[kmnoprW]")
_TAKES_TESTS = re.compile(r"--(ignore|ignore-glob|deselect)")
# Which of a plugin's long options take a value, only that job's pytest knows.
_MAY_TAKE_A_VALUE = re.compile(r"-c|--[^=]+")


class _Checkout(NamedTuple):
    root: Path
    start: Path
    """Where pytest starts."""
    others: list[Path]
    """The package's folders for other CUDA majors."""


def arguments_for_job(
    arguments: Sequence[str], caller: Path, suite: Suite, source: Path | None, majors: Sequence[str] = ()
) -> tuple[str, ...]:
    """`caller` is the folder where they were typed, and `source` the suite's local one, if it has any."""
    checkout = None
    if source and arguments:
        root, found = locate(source, suite, majors)
        others = [root / other.path for other in package_folders(root, suite) if other != found]
        checkout = _Checkout(root, root / found.path, others)
    translated = []
    for previous, word in zip(("", *arguments), arguments, strict=False):
        option, equals, value = word.partition("=")
        if equals and _TAKES_TESTS.fullmatch(option):
            word = f"{option}={_in_source(value, caller, checkout) or value}"
        elif _TAKES_TESTS.fullmatch(previous):
            word = _in_source(word, caller, checkout) or word
        elif _is_target(word, previous, caller):
            word = _in_source(word, caller, checkout) or _not_elsewhere(word, suite, source)
        translated.append(word)
    return tuple(translated)


def _is_target(word: str, previous: str, caller: Path) -> bool:
    if not word or word.startswith("-") or _TAKES_TEXT.fullmatch(previous):
        return False
    if not _MAY_TAKE_A_VALUE.fullmatch(previous):
        return True
    return "::" in word or word.endswith(".py") or ("/" in word and _holds_tests(caller / word))


def _holds_tests(folder: Path) -> bool:
    return os.path.isdir(folder) and any(folder.glob("*.py"))


def _in_source(word: str, caller: Path, checkout: _Checkout | None) -> str | None:
    """Relative to where pytest starts, as ids are. None for a word that is no path of the source."""
    if checkout is None:
        return None
    root, start, others = checkout
    file, separator, rest = word.partition("::")
    typed = Path(os.path.abspath(caller / file))
    # Links are followed only as far as it takes to reach the source: in its copy, they have become files.
    for outer in (*reversed(typed.parents), typed):
        path = Path(os.path.realpath(outer), typed.relative_to(outer))
        if path.is_relative_to(root):
            # A path into one major's folder names the same tests in each, as their ids do.
            if other := next(filter(path.is_relative_to, others if os.path.exists(path) else ()), None):
                return path.relative_to(other).as_posix() + separator + rest
            is_meant = os.path.exists(path) and (path.is_relative_to(start) or not os.path.exists(start / file))
            is_meant = is_meant or os.path.isabs(file)
            return Path(os.path.relpath(path, start)).as_posix() + separator + rest if is_meant else None
    return None


def _not_elsewhere(word: str, suite: Suite, source: Path | None) -> str:
    """Tests that ship in a package are meant to run where they are installed."""
    table = suite.source
    ships_in_package = table.path and table.package if table else source is None
    if os.path.isabs(word) and not ships_in_package:
        fix = f"choose its suite with --suite, or give its checkout with --source {suite.name}=PATH"
        raise BadInput(f"{word}: lies outside the source of suite {suite.name}; {fix}")
    return word
