"""What a kind of claim provides: patterns that find its terms in a reason."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from orchestrator.audit.claims.logic import Claim


class Sort(Enum):
    """Decides which sentences a term makes sense in: "X is not supported" is about X's absence only for a feature."""

    THING = auto()
    FEATURE = auto()
    PLATFORM = auto()
    OLDER = auto()
    """A quantity with an upper bound."""
    NEWER = auto()
    """A quantity with a lower bound."""
    POINT = auto()
    """A quantity without a comparison."""


@dataclass(frozen=True)
class Term:
    sort: Sort
    required: Claim
    """What it means after "requires", where a bare number is mostly a minimum."""
    literal: Claim | None = None
    """What it means after "only on" or "fails on", if that differs."""
    stated: bool = False
    """It is a sentence by itself: "the version is below 14"."""


@dataclass(frozen=True)
class Wording:
    pattern: str
    """Matched as whole words, whatever their case, in text that `spelling.normalise` has been through."""
    read: Callable[[re.Match[str]], Term]
