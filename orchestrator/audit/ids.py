"""The parts of a test's id."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from orchestrator.model.results import Result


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


def collector_hiding(test: str, collectors: Mapping[str, Result]) -> Result | None:
    if not collectors:
        return None
    return next((collectors[over] for over in collectors_over(test) if over in collectors), None)
