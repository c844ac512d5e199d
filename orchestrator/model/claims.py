"""What the facts say of a skip's reason."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    CONTRADICTED = "contradicted"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    claim: str | None = None
    """The reason as the farm read it: `compute capability is below 9.0`."""
    fact: str | None = None
    """What decided it: `NVIDIA H100 has compute capability 9.0`."""
    unlock: str | None = None
    """What would let the tests run, worded alike for like reasons: `a second GPU`."""
    declared: bool = False
    """The suite file gave this reason its meaning."""
    inapplicable: bool = False
    """The suite declares that these tests aren't meant to run here."""
