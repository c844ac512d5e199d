"""Claims as trees of conditions in three-valued logic, and the terms from which they are built."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from orchestrator.model.facts import Facts, GpuFacts

REAL_GPU = "a real GPU"


class Reading(NamedTuple):
    """One way to take a condition ("CUDA" as the driver's, "the GPU" as the second), and what the facts say to it."""

    met: bool | None
    fact: str | None = None


@dataclass(frozen=True)
class Condition:
    """Something that an environment may offer. As a claim, it says that it is met, or with `negated` that it isn't."""

    wanted: str
    """Names it as what would unlock a test: `a second GPU`."""
    met: str
    unmet: str
    observe: Callable[[Facts], Sequence[Reading]]
    """No readings means that the facts are silent."""
    simulated: bool = False
    """The simulator stands in for it, so the machine's facts say nothing there."""
    avoided: str | None = None
    """What would unlock a test that this condition rules out."""
    negated: bool = False


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Claim", ...]


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Claim", ...]


@dataclass(frozen=True)
class Unread:
    """Words that the farm can't check. They are always unknown."""


UNREAD = Unread()
Claim = Condition | AnyOf | AllOf | Unread


class Assessment(NamedTuple):
    holds: bool | None
    facts: tuple[str, ...] = ()
    unlock: str | None = None


def any_of(parts: Iterable[Claim]) -> Claim:
    first, *rest = dict.fromkeys(parts)
    return AnyOf((first, *rest)) if rest else first


def all_of(parts: Iterable[Claim]) -> Claim:
    first, *rest = dict.fromkeys(parts)
    return AllOf((first, *rest)) if rest else first


def irrefutable(claim: Claim) -> Claim:
    """The claim, for a wording that may mean something else too: facts can confirm it but never contradict it."""
    return any_of([claim, UNREAD])


def negate(claim: Claim) -> Claim:
    match claim:
        case Condition():
            return replace(claim, negated=not claim.negated)
        case AnyOf(parts):
            return all_of(map(negate, parts))
        case AllOf(parts):
            return any_of(map(negate, parts))
    return claim


def is_fully_read(claim: Claim) -> bool:
    if isinstance(claim, AnyOf | AllOf):
        return all(map(is_fully_read, claim.parts))
    return isinstance(claim, Condition)


def describe(claim: Claim) -> str | None:
    if isinstance(claim, Condition):
        return claim.unmet if claim.negated else claim.met
    if isinstance(claim, Unread):
        return None
    return (", or " if isinstance(claim, AnyOf) else " and ").join(_distinct(map(describe, claim.parts))) or None


def assess(claim: Claim, facts: Facts) -> Assessment:
    if isinstance(claim, Condition):
        return _assess_condition(claim, facts)
    if isinstance(claim, Unread):
        return Assessment(None)
    parts = [assess(part, facts) for part in claim.parts]
    decisive = isinstance(claim, AnyOf)
    holds = _combine([part.holds for part in parts], decisive)
    deciding = [part for part in parts if part.holds is holds]
    # Every cause of a skip has to go, but a cause with several parts goes with any one of them.
    unlock = (" and " if decisive else " or ").join(_distinct(part.unlock for part in deciding))
    return Assessment(holds, _distinct(fact for part in deciding for fact in part.facts), unlock or None)


def _assess_condition(condition: Condition, facts: Facts) -> Assessment:
    if condition.simulated and facts.get("simulator"):
        return Assessment(None, unlock=REAL_GPU)
    readings = condition.observe(facts) or [Reading(None)]
    values = [None if reading.met is None else reading.met != condition.negated for reading in readings]
    holds = _combine(values, decisive=True)
    deciding = _distinct(reading.fact for reading, value in zip(readings, values, strict=True) if value is holds)
    if holds is False:
        return Assessment(holds, deciding)
    avoided = condition.avoided or f"an environment without {condition.wanted}"
    return Assessment(holds, deciding, condition.wanted if condition.negated else avoided)


def _combine(values: list[bool | None], decisive: bool) -> bool | None:
    if decisive in values:
        return decisive
    return None if None in values else not decisive


def _distinct(texts: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for text in texts if text))


def each_gpu(facts: Facts, observe: Callable[[str, GpuFacts], Reading]) -> list[Reading]:
    """`observe` gets a GPU's name and its facts."""
    gpus = facts.get("gpus")
    if gpus == []:
        # That confirms "requires Hopper", but refutes nothing that a reason says of the GPU: "too old", "broken on".
        return [Reading(False, "there is no GPU"), Reading(None)]
    return [observe(gpu.get("name") or "the GPU", gpu) for gpu in gpus or []]


class Sort(Enum):
    """Decides which sentences a term makes sense in: "X is not supported" is about X's absence only for a feature."""

    THING = auto()
    FEATURE = auto()
    FORMAT = auto()
    """A type of data, such as FP8. It is a feature only in a sentence about the hardware."""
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
    up_to: Claim | None = None
    """For one version: that it, or an earlier one, is here."""
    generation: bool = False
    """It names a kind of GPU."""
    kin: Claim | None = None
    """For one kind of GPU: that this one is near enough to share a fault that was seen there."""


@dataclass(frozen=True)
class Wording:
    pattern: str
    """Matched as whole words, whatever their case, in text that `reasons.normalise` has been through."""
    read: Callable[[re.Match[str]], Term]
