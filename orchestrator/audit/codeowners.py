"""Reads a CODEOWNERS file as GitHub or GitLab does, and tells who owns a file."""

import re
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

MAX_OWNERS = 10
_SECTION = re.compile(r"\^?\[([^\]]+)\](?:\[\d*\])?(\s.*)?")
_WORD = re.compile(r"(?:\\.|[^\s\\])+")
_OWNER = re.compile(r"@@?[\w./-]{1,200}|[\w.+-]{1,100}@[\w.-]{1,200}")
_ANY_FOLDERS = "**"


class _Rule(NamedTuple):
    steps: tuple[str, ...]
    """A pattern for each part of a path."""
    owners: tuple[str, ...]
    excludes: bool


class CodeOwners:
    """In each section the last rule that matches wins. Only GitLab has several sections."""

    def __init__(self, text: str, *, gitlab: bool) -> None:
        lines = [line.strip() for line in text.splitlines()]
        gitlab = gitlab or any(map(_SECTION.fullmatch, lines))
        self._sections: dict[str, list[_Rule]] = {}
        self._found: dict[str, list[str]] = {}
        section = ""
        defaults: tuple[str, ...] = ()
        for line in lines:
            if heading := _SECTION.fullmatch(line):
                section, defaults = heading[1].casefold(), _owners((heading[2] or "").split(), gitlab)
            elif not line.startswith("#") and (words := _WORD.findall(line)):
                excludes = words[0].startswith("!")
                if gitlab or not excludes:
                    steps = _steps(words[0].removeprefix("!"), gitlab)
                    rule = _Rule(steps, _owners(words[1:], gitlab) or defaults, excludes)
                    self._sections.setdefault(section, []).append(rule)

    def of(self, files: Iterable[str]) -> tuple[str, ...]:
        """Whoever owns most of these files comes first."""
        counts = Counter(owner for file in files for owner in self._of_file(file))
        return tuple(owner for owner, _ in counts.most_common(MAX_OWNERS))

    def _of_file(self, file: str) -> list[str]:
        if file not in self._found:
            path, owners = file.split("/"), list[str]()
            for rules in self._sections.values():
                matching = [rule for rule in rules if _matches(rule.steps, path)]
                # No later rule of its section takes an exclusion back.
                if matching and not any(rule.excludes for rule in matching):
                    owners += matching[-1].owners
            self._found[file] = list(dict.fromkeys(owners))
        return self._found[file]


@lru_cache(maxsize=16)
def parse_codeowners(place: str, text: str, *, on_gitlab: bool) -> CodeOwners:
    return CodeOwners(text, gitlab=on_gitlab or place.startswith(".gitlab/"))


def _owners(words: list[str], gitlab: bool) -> tuple[str, ...]:
    """GitLab has no comments at the end of a line, and reads the names in one."""
    end = next((index for index, word in enumerate(words) if word.startswith("#") and not gitlab), None)
    return tuple(filter(_OWNER.fullmatch, words[:end]))


def _steps(pattern: str, gitlab: bool) -> tuple[str, ...]:
    """On GitHub a slash within a pattern ties it to the root, and a name also stands for the folder of that name."""
    if not gitlab:
        pattern = pattern.replace("[", "[[]")  # it has no ranges
    pattern = re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?" else found[1], pattern)
    steps = list(filter(None, pattern.split("/")))
    is_rooted = pattern.startswith("/") or (len(steps) > 1 and not gitlab)
    below = []
    if pattern.endswith("/"):
        below = [_ANY_FOLDERS, "*"]
    elif steps[-1:] == [_ANY_FOLDERS]:
        # Ruby's fnmatch, which GitLab uses, reads a last `**` as `*`.
        steps[-1:] = ["*"] if gitlab else [_ANY_FOLDERS, "*"]
    elif not gitlab and not pattern.endswith("/*"):
        below = [_ANY_FOLDERS]
    return (*([] if is_rooted else [_ANY_FOLDERS]), *steps, *below)


def _matches(steps: tuple[str, ...], path: list[str]) -> bool:
    """Follows all readings at once, so that no pattern takes long."""
    ends = {0}
    for step in steps:
        if step == _ANY_FOLDERS:
            ends = set(range(min(ends), len(path) + 1))
        elif not (ends := {end + 1 for end in ends if end < len(path) and fnmatchcase(path[end], step)}):
            return False
    return len(path) in ends
