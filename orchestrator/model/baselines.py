"""What the audit remembers from job to job, so that it never has to scan history."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import partial
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, JsonValue, PlainSerializer

from orchestrator.model.findings import Finding, RunRef
from orchestrator.model.records import Job
from orchestrator.model.value import FORMAT_VERSION, known_fields
from pytest_cuda_farm.source.definitions import DOCTEST as DOCTEST
from pytest_cuda_farm.source.definitions import Definition as Definition

FlatFacts = dict[str, str | None]
"""A job's facts and lock by dotted name. None is absent; a missing name is unknown."""


def _read_definition(record: Any) -> Any:
    """The first release knew only the body."""
    return {"body": record} if isinstance(record, str) else known_fields(Definition._fields, record)


Definitions = dict[str, dict[str, Annotated[Definition, BeforeValidator(_read_definition)]] | None]
"""By file, then by `Class::function`. None for a file that doesn't parse, and for an empty submodule's `folder/`."""

Bodies = dict[str, dict[str, str] | None]


def as_bodies(definitions: Definitions) -> Bodies:
    """Only the functions that Python files spell out, as the first release reads them."""

    def functions(defined: dict[str, Definition]) -> dict[str, str]:
        own = ((names, it) for names, it in defined.items() if not it.origin and not names.startswith(DOCTEST))
        return {names: it.body for names, it in own if it.body}

    return {file: it if it is None else functions(it) for file, it in definitions.items() if file.endswith(".py")}


class Fate(StrEnum):
    """What the source shows of a test that a job didn't collect."""

    DELETED = "deleted"
    LOST = "lost"
    UNCLEAR = "unclear"
    """Its code is gone, but code that doesn't run may be its successor."""
    WITHHELD = "withheld"
    """Its file belongs to the repository, and isn't checked out."""


class Flagged(NamedTuple):
    rule: str
    key: str
    since: RunRef


class Kept(NamedTuple):
    """A baseline that one rule keeps for itself."""

    run: RunRef
    seen: JsonValue = None
    """What the rule saw in that run. None after an acceptance."""


class Past(NamedTuple):
    """One test's history on one branch, as far as any rule needs it."""

    passed: RunRef | None = None
    """The baseline of its outcome."""
    failed: RunRef | None = None
    """Set where it failed when it last ran unmarked."""
    ran: RunRef | None = None
    passed_on: str | None = None
    """The lock on which it last passed."""
    failed_on: str | None = None
    body: str | None = None
    """The digest of its definition; empty where its file is in the source but doesn't spell it out."""
    flagged: tuple[Annotated[Flagged, BeforeValidator(partial(known_fields, Flagged._fields))], ...] = ()
    settled: bool = False
    """A change was accepted, so main's baseline doesn't stand in for the missing one."""
    unplaced: bool = False
    """Seen only in jobs that weren't full, so it may yet turn out to be a moved test."""
    gone: RunRef | None = None
    """The run that reported it as deleted or moved."""
    moved_to: str | None = None
    former_ids: tuple[str, ...] = ()
    """An acceptance names its tests as they were called then."""
    kept: dict[str, Annotated[Kept, BeforeValidator(partial(known_fields, Kept._fields))]] = {}  # noqa: RUF012
    """By the name that the rule gives its baseline."""
    shape: str = ""
    origin: str | None = None
    axes: tuple[str, ...] = ()
    """These three are the rest of its definition."""
    twins: tuple[str, ...] = ()
    """Uncollected code that was like it while it ran, and so isn't where it went."""
    fate: Fate | None = None
    home: str | None = None
    """Where its function is now, if it is absent and that isn't what its id says."""
    accepted: Annotated[Kept, BeforeValidator(partial(known_fields, Kept._fields))] | None = None
    """On `local`: the run in which its outcome was accepted, and that outcome with its reason."""


NO_PAST = Past()
XFAIL_BASELINE = "xfail"
CENSUS = "census"
"""Kept by one test for its whole job. No evidence comes from its run."""
_SLOTS = (
    *("passed", "failed", "ran", "xfailed", "xfail_type", "passed_on", "failed_on"),
    *("body", "flagged", "settled", "unplaced", "gone", "moved_to", "former_ids"),
)
"""A past as the first release stores, sends and reads it: an array that can't grow."""


def as_slots(past: Past, rules: Collection[str]) -> list[Any]:
    """For a reader that takes only the array, and knows only these rules."""
    xfailed, xfail_type = past.kept.get(XFAIL_BASELINE, (None, None))
    flagged = [each for each in past.flagged if each.rule in rules]
    named = past._asdict() | {"xfailed": xfailed, "xfail_type": xfail_type, "flagged": flagged}
    return [named[slot] for slot in _SLOTS]


def _read_past(record: Any) -> Any:
    if isinstance(record, list):
        record = known_fields(_SLOTS, record)
        if record.get("xfailed"):
            record["kept"] = {XFAIL_BASELINE: [record["xfailed"], record.get("xfail_type")]}
    return known_fields(Past._fields, record)


def _by_name(past: Past) -> dict[str, Any]:
    return {name: value for name, value, default in zip(Past._fields, past, NO_PAST, strict=True) if value != default}


Pasts = dict[str, Annotated[Past, BeforeValidator(_read_past), PlainSerializer(_by_name)]]
"""Written by name, so that a past can gain fields. Readers ignore those that they don't know."""


@dataclass(frozen=True)
class Inheritance:
    """What a job's audit took from earlier jobs, under the job's own ids. Enough to repeat it once they are pruned."""

    own: Pasts = field(default_factory=dict)
    main: Pasts = field(default_factory=dict)
    """Empty on main itself."""
    moves: dict[str, str] = field(default_factory=dict)
    """The old id of each test that this job is the first to show under a new one."""
    own_run: RunRef | None = None
    main_run: RunRef | None = None
    behind: bool = False
    """Git shows that the job lacks commits which main has run, so `main` is without what those brought."""


@dataclass(frozen=True)
class Acceptance:
    key: str
    rule: str
    run: RunRef
    branch: str
    tests: tuple[str, ...]
    why: str
    by: str
    at: datetime


@dataclass(frozen=True)
class Application:
    """A branch has seen the loss that an acceptance in waivers.toml is for, which then covers no later one."""

    entry: str
    run: RunRef
    branch: str
    tests: tuple[str, ...]


@dataclass(frozen=True)
class StaleAcceptance:
    """One in waivers.toml that closes nothing in a run."""

    id: str
    suite: str
    why: str
    applied: bool
    """Main's history holds it."""


@dataclass(frozen=True)
class Fork:
    """For a job that lacks main's newest commit: main's last job on a commit that it has. Empty if there is none."""

    run: RunRef | None = None
    pasts: Pasts = field(default_factory=dict)
    definitions: Definitions | None = None


@dataclass(frozen=True)
class Baseline:
    """All that a branch knows of one suite in one environment. It serialises, so another farm can audit against it."""

    suite: str
    environment: str
    """The keys in `pasts` and `acceptances` are made from this name."""
    run: RunRef
    pasts: Pasts
    facts: dict[int, FlatFacts]
    """Of the runs that `pasts` names, by id."""
    acceptances: tuple[Acceptance, ...] = ()
    format: int = FORMAT_VERSION
    family: str | None = None
    """The environment's name without the driver."""
    applications: tuple[Application, ...] = ()
    """Only for tests that have run since."""
    fork: Fork | None = None
    """Where it was asked for by a job that is behind."""
    findings: tuple[Finding, ...] = ()
    """The high ones that are open, so that a job can tell which of them it fixes."""


def baseline_for(job: Job, baselines: Sequence[Baseline]) -> Baseline | None:
    """That of its environment, or else of one on another driver."""
    own = [it for it in reversed(baselines) if it.suite == job.suite]
    kin = (it for it in own if (it.family or it.environment) == job.environment.family)
    return next((it for it in own if it.environment == job.environment.name), None) or next(kin, None)


def runs_named(pasts: Pasts) -> set[RunRef]:
    """Those from which a finding's evidence can come."""
    live = [past for past in pasts.values() if not past.gone]
    changes = {run for past in live for run in (past.passed, past.failed, past.ran) if run}
    changes |= {kept.run for past in live for name, kept in past.kept.items() if name != CENSUS}
    return changes | {flagged.since for past in live if past.ran for flagged in past.flagged}
