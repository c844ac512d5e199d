"""What the audit remembers from job to job, so that it never has to scan history."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from orchestrator.model.findings import Rule, RunRef
from orchestrator.model.value import FORMAT_VERSION

FlatFacts = dict[str, str | None]
"""A job's facts and lock by dotted name. None is absent; a missing name is unknown."""

Definitions = dict[str, dict[str, str] | None]
"""By file, then by `Class::function`: a digest of the body. None for a file that doesn't parse."""


class Flagged(NamedTuple):
    rule: Rule
    key: str
    since: RunRef


class Past(NamedTuple):
    """One test's history on one branch, as far as any rule needs it."""

    passed: RunRef | None = None
    """Its baseline."""
    failed: RunRef | None = None
    """Set where it failed when it last ran unmarked."""
    ran: RunRef | None = None
    xfailed: RunRef | None = None
    xfail_type: str | None = None
    """The exception with which it began to xfail, last seen in `xfailed`."""
    passed_on: str | None = None
    """The lock on which it last passed."""
    failed_on: str | None = None
    body: str | None = None
    """The digest of its definition; empty where its file is in the source but doesn't spell it out."""
    flagged: tuple[Flagged, ...] = ()
    settled: bool = False
    """A change was accepted, so main's baseline doesn't stand in for the missing one."""
    unplaced: bool = False
    """Seen only in jobs that weren't full, so it may yet turn out to be a moved test."""
    gone: RunRef | None = None
    """The run that reported it as deleted or moved."""
    moved_to: str | None = None
    former_ids: tuple[str, ...] = ()
    """An acceptance names its tests as they were called then."""


Pasts = dict[str, Past]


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


@dataclass(frozen=True)
class Acceptance:
    key: str
    rule: Rule
    run: RunRef
    branch: str
    tests: tuple[str, ...]
    why: str
    by: str
    at: datetime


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


def runs_named(pasts: Pasts) -> set[RunRef]:
    """Those from which a finding's evidence can come."""
    live = [past for past in pasts.values() if not past.gone]
    changes = {run for past in live for run in (past.passed, past.failed, past.ran, past.xfailed) if run}
    return changes | {flagged.since for past in live if past.ran for flagged in past.flagged}
