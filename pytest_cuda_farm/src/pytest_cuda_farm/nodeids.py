"""Takes test ids apart, and makes them the same from one process to the next."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]{6,16}\b|\b0x(?:[5-7][0-9a-f]|aa|ff)[0-9a-f]{10}\b")


class Parts(NamedTuple):
    file: str
    names: str
    """`Class::function`."""
    parameters: str
    """With their brackets."""

    @property
    def function(self) -> str:
        return self.names.rpartition("::")[2]

    @property
    def classes(self) -> str:
        return self.names.rpartition("::")[0]


def parts_of(test: str) -> Parts:
    file, _, rest = test.partition("::")
    names, bracket, parameters = rest.partition("[")
    return Parts(file, names, bracket + parameters)


def file_of(test: str) -> str:
    return test.partition("::")[0]


def scope_of(test: str) -> str:
    """Its class, or else its file."""
    parts = parts_of(test)
    return f"{parts.file}::{parts.classes}" if parts.classes else parts.file


def collectors_over(test: str) -> Iterator[str]:
    """The ids of its classes, file and folders, from the nearest outwards."""
    file, names, _ = parts_of(test)
    while names := names.rpartition("::")[0]:
        yield f"{file}::{names}"
    if file != test:
        yield file
    while file := file.rpartition("/")[0]:
        yield file
    yield from (".", "")


def collector_hiding(test: str, collectors: Mapping[str, T]) -> T | None:
    if not collectors:
        return None
    return next((collectors[over] for over in collectors_over(test) if over in collectors), None)


def without_addresses(node_id: str) -> str:
    name, bracket, parameters = node_id.partition("[")
    return name + bracket + _ADDRESS.sub("0x...", parameters)


def without_folders(text: str, places: dict[str, str]) -> str:
    """Replaces each folder by its name, also as pytest escapes it in an id. The innermost folder wins."""
    for folder in sorted(places, key=len, reverse=True):
        for spelling in (folder, folder.encode("unicode_escape").decode()):
            if spelling in text:
                text = re.sub(rf"(?<![\w/.}}]){re.escape(spelling)}(?![\w.])", places[folder], text)
    return text


class StableIds:
    """Ids without memory addresses. Those that then look alike are numbered in the order of their arrival."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def add(self, node_id: str) -> str:
        stable = without_addresses(node_id)
        self._seen[stable] += 1
        return stable if self._seen[stable] == 1 else f"{stable}#{self._seen[stable]}"
