"""A commit of a suite's repository."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    author: str
    subject: str
