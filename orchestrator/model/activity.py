"""What people have done to findings, jobs and runs: who, when and why."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class Action(StrEnum):
    ACCEPT = "accept"
    WAIVE = "waive"
    UNDO = "undo"
    ASSIGN = "assign"
    LINK = "link"
    RERUN = "rerun"
    BISECT = "bisect"
    CANCEL = "cancel"
    SWEEP = "sweep"


@dataclass(frozen=True)
class Author:
    """Who acts, and why."""

    by: str
    why: str = ""


@dataclass(frozen=True)
class Activity:
    id: int
    action: Action
    by: str
    at: datetime
    why: str
    summary: str
    """What was done, as a sentence without its subject: `accepted 2 findings on main`."""
    keys: list[str]
    """Of the findings that it was done to."""
    run: int | None
    """The run that it started."""
    in_file: bool
    """It wrote into waivers.toml."""
    undoable: bool
    """An acceptance or a waiver that hasn't been undone."""
