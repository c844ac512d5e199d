"""What an investigation found: the verdicts of a challenge, the explanation of a skip, and a bisection."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from orchestrator.model.findings import Culprit, Handled, RunRef
from orchestrator.model.records import Job
from orchestrator.model.results import Result


class TrialVerdict(StrEnum):
    PASSES = "passes"
    FAILS = "fails"
    NOT_TRIED = "not-tried"


@dataclass(frozen=True, order=True)
class SkipSite:
    """Where a conditional skip is applied to a test, a class or a module."""

    file: str
    line: int
    reason: str


@dataclass(frozen=True)
class Trial:
    id: str
    verdict: TrialVerdict
    reason: str | None
    """Of the skip, as the challenged run reported it."""
    why: str | None = None
    """Why it wasn't tried, or how it failed."""
    skips: tuple[SkipSite, ...] = ()
    """The conditional skips that held it back."""
    obstacle: str | None = None
    """`why` without the test's own words, where it quotes any. Summaries count tests by it."""


@dataclass(frozen=True)
class StaleSkip:
    file: str
    line: int
    reason: str
    tests: tuple[str, ...]
    """Those that pass without it."""
    still_needed_by: int
    """Other tests under the same skip, which fail or weren't tried. At 0 the skip can simply go."""


@dataclass(frozen=True)
class Challenge:
    """Of one job."""

    suite: str
    environment: str
    run: RunRef
    """The run whose skips were lifted."""
    at: datetime
    trials: tuple[Trial, ...]
    problem: str | None = None
    """Why the scratch job didn't get through all that it was to try."""
    scratch_run: int | None = None
    """Its id, for `farm logs`."""

    @property
    def stale(self) -> list[StaleSkip]:
        """By file and line."""
        under: dict[SkipSite, list[Trial]] = defaultdict(list)
        for trial in self.trials:
            for site in trial.skips:
                under[site].append(trial)
        return [
            StaleSkip(site.file, site.line, site.reason, passing, len(under[site]) - len(passing))
            for site in sorted(under)
            if (passing := tuple(trial.id for trial in under[site] if trial.verdict is TrialVerdict.PASSES))
        ]

    def count(self, verdict: TrialVerdict) -> int:
        return sum(trial.verdict is verdict for trial in self.trials)


@dataclass(frozen=True)
class Caught:
    handled: Handled
    at_import: bool
    distance: int | None
    """Steps from the skip's condition to the code that caught it. None where the condition doesn't depend on it."""


@dataclass(frozen=True)
class Excerpt:
    file: str
    line: int
    text: str


@dataclass(frozen=True)
class Explanation:
    id: str
    job: Job
    """The one in which the test was skipped."""
    skipped: Result
    """The test, or the module that hid it."""
    rerun: Result | None
    """None where the rerun neither found the test nor skipped its module."""
    condition: str | None
    source: tuple[Excerpt, ...]
    """The skip itself, then the code that led there."""
    caught: tuple[Caught, ...]
    """The nearest to the condition first."""


class Scope(StrEnum):
    """What a step of a bisection runs."""

    TESTS = "a few tests"
    FILES = "their files"
    SUITE = "the whole suite"


class StepVerdict(StrEnum):
    GOOD = "good"
    BAD = "bad"
    UNTESTABLE = "untestable"
    """It didn't build or collect, or its tests did neither what the baseline nor what the finding shows."""


Point = dict[str, str | None]
"""What is set otherwise than at the baseline, by axis. None is absent."""


@dataclass(frozen=True)
class Probe:
    point: Point
    scope: Scope
    repeat: int = 0


@dataclass(frozen=True)
class Step:
    probe: Probe
    verdict: StepVerdict
    why: str = ""
    """Of an untestable one."""
    packages: Point = field(default_factory=dict)
    """The published ones that it had, by axis: one that is set may take others along."""
    drift: str = ""
    """At either end, the facts that are no longer as the original job saw them."""
    title: str = ""
    run: int | None = None
    """The scratch run. None where it didn't get as far as a job."""
    gpu_seconds: float = 0
    shown: tuple[str, ...] = ()
    """The tests that made it bad, by their ids in the finding."""


@dataclass(frozen=True)
class Bisection:
    """The search for the cause of one finding."""

    culprits: tuple[Culprit, ...] = ()
    detail: str = ""
    """Why there is no culprit, or which commits couldn't be told apart."""
    finished: bool = True
    steps: tuple[Step, ...] = ()
    question: str = ""
    """A digest of the jobs and tests that the steps are about."""
    proved: tuple[str, ...] = ()
    """The tests on which the cause was found."""
    others: tuple[str, ...] = ()
    """The rest of the finding's, which may have another."""

    @property
    def jobs(self) -> int:
        return sum(step.run is not None for step in self.steps)

    def holds_for(self, tests: Iterable[str]) -> bool:
        """Not once the proved tests have left the finding and others have stayed. Renamed tests are neither."""
        left = set(tests)
        return not self.proved or not left.isdisjoint(self.proved) or left.isdisjoint(self.others)
