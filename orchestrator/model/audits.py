"""What the audit answers: a skip's verdict, a run's findings, a comparison of jobs and a run's coverage."""

from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum

from orchestrator.model.baselines import Acceptance, StaleAcceptance
from orchestrator.model.expectations import KnownFailureUse
from orchestrator.model.findings import Difference, Finding, RunRef
from orchestrator.model.records import Job, Run
from orchestrator.model.results import Outcome, Result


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
    ran_in: RunRef | None = None
    """The last run that executed the test in this environment. Then nothing is said to unlock it."""
    in_vain: bool = False
    """Other results show that what the reason asks for isn't enough."""


class WaiverStatus(StrEnum):
    USED = "used"
    UNUSED = "unused"
    EXPIRED = "expired"


@dataclass(frozen=True)
class WaiverUse:
    number: int
    """Its place in waivers.toml, from 1. Those in the database count from 1,000,001."""
    status: WaiverStatus
    suite: str
    tests: tuple[str, ...]
    why: str
    expires: date
    owner: str | None


@dataclass(frozen=True)
class AuditedJob:
    job: Job
    compared_with: RunRef | None
    """The job's predecessor on its branch, or else on main. None where it has no history."""
    compared: bool
    """False where there was nothing to compare: it is running, has no results or disproved its environment."""
    open_failures: int
    """Failing results that are neither known nor covered by a waiver."""
    known: tuple[KnownFailureUse, ...] = ()

    @property
    def lacks_history(self) -> bool:
        return self.compared and self.compared_with is None


class Way(StrEnum):
    """How a finding closed. Where its tests went different ways, the first of these stands."""

    ACCEPTED = "accepted"
    REPLACED = "replaced"
    """Its tests are still lost, under another key."""
    DELETED = "deleted"
    MOVED = "moved"
    LAPSED = "lapsed"
    """The rule no longer applies, though nothing shows a mend: a reason was reworded, say."""
    FIXED = "fixed"


@dataclass(frozen=True)
class Closure:
    finding: Finding
    """As it last stood."""
    way: Way
    run: RunRef
    branch: str
    successors: tuple[str, ...] = ()
    """The keys of the findings that hold its tests now."""
    by: str | None = None
    why: str | None = None
    at: datetime | None = None
    """These three are of its acceptance."""

    @property
    def account(self) -> str:
        run = self.run.title
        return {
            Way.ACCEPTED: f"Accepted in {run} by {self.by}: {self.why}",
            Way.REPLACED: f"Closed in {run}, but not fixed: another finding holds tests of it.",
            Way.DELETED: f"Closed in {run}, but not fixed: tests of it were deleted.",
            Way.MOVED: f"Closed in {run}: tests of it have new ids.",
            Way.LAPSED: f"Closed in {run}: the rule no longer applies, though nothing shows a fix.",
            Way.FIXED: f"Fixed in {run}: {'the job is complete' if self.finding.about_job else 'its tests pass'}.",
        }[self.way]


@dataclass(frozen=True)
class Standing:
    """An open finding, as a job hands it on."""

    finding: Finding
    pending: tuple[str, ...]
    """Its tests that no later job has shown to be out of it."""
    way: Way = Way.FIXED
    """How the others left."""


@dataclass(frozen=True)
class Audit:
    run: Run
    jobs: list[AuditedJob]
    findings: list[Finding]
    """Open before waived, then the gravest first."""
    waivers: list[WaiverUse]
    """Without those that are for suites and environments of other runs."""
    accepted: list[Acceptance]
    """Those made on this run."""
    silent: tuple[tuple[Job, RunRef], ...] = ()
    """The last job and run of each suite and environment that has stopped reporting on the branch."""
    closed: tuple[Closure, ...] = ()
    """The findings that this run closed, or that were accepted on it."""
    stale: tuple[StaleAcceptance, ...] = ()
    on_main: tuple[Finding, ...] | None = None
    """Under `--only-new`, the high findings that main has too. They aren't among `findings`."""
    options: tuple[str, ...] = ()
    """Those that chose what it was compared with. A command needs them to find the same findings."""

    @property
    def fixed(self) -> list[Finding]:
        return [closure.finding for closure in self.closed if closure.way is Way.FIXED]

    @property
    def known(self) -> list[tuple[Job, KnownFailureUse]]:
        return [(audited.job, use) for audited in self.jobs for use in audited.known]


@dataclass(frozen=True)
class Transition:
    before: Outcome | None
    """None where the tests were absent."""
    after: Outcome | None
    reason: str
    """The later one, or else the earlier."""
    tests: tuple[str, ...]


@dataclass(frozen=True)
class JobDiff:
    before: Job
    after: Job
    transitions: list[Transition]
    """Those that lose a pass first."""
    differences: tuple[Difference, ...]
    moves: dict[str, str]
    """The old id of each new one."""
    unchanged: int


@dataclass(frozen=True)
class Diff:
    before: Run
    after: Run
    jobs: list[JobDiff]
    unpaired: list[Job]
    """Those with no counterpart on the other side."""


@dataclass(frozen=True)
class Appearance:
    run: Run
    job: Job
    result: Result | None
    """Under the id that the test had then, or that of the collector that hid it. None where it was absent."""


@dataclass(frozen=True)
class History:
    suite: str
    ids: list[str]
    """All that the test has had, the newest first."""
    sightings: list[Appearance]
    """The newest first."""


class GapKind(StrEnum):
    LOST = "lost"
    """They ran in one of these environments before."""
    UNLOCKABLE = "unlockable"
    CONTRADICTED = "contradicted"
    UNKNOWN = "unknown"
    BROKEN = "broken"
    """Under a collection error, or left without an outcome."""
    INAPPLICABLE = "inapplicable"


@dataclass(frozen=True)
class Gap:
    kind: GapKind
    title: str
    """What would unlock the tests or, where that isn't known, their reason."""
    reasons: tuple[str, ...]
    tests: tuple[str, ...]


@dataclass(frozen=True)
class Cover:
    environments: tuple[str, ...]
    smallest: bool
    """False where the search gave up, so that a smaller set may exist."""


class IdleKind(StrEnum):
    BYPASSED = "bypassed"
    """A passing test came near it, and a branch went round it."""
    UNKNOWN = "unknown"
    """It may have run in a child process."""
    UNCALLED = "uncalled"
    """Its function never started, and no skip or failure explains that."""
    NOT_PASSED = "not-passed"
    """Only tests that skipped, failed or weren't collected lead to it."""


@dataclass(frozen=True)
class IdleCheck:
    """A check that passed in no test of any environment."""

    kind: IdleKind
    file: str
    line: int
    function: str
    text: str
    why: str | None = None
    """The branch that went round it, with its place."""


@dataclass(frozen=True)
class CheckCoverage:
    total: int
    idle: list[IdleCheck]


@dataclass(frozen=True)
class SuiteCoverage:
    suite: str
    environments: tuple[str, ...]
    executed: int
    gaps: list[Gap]
    cover: Cover
    checks: CheckCoverage | None = None
    """None where no job recorded work."""

    @property
    def never_executed(self) -> int:
        """Those that the audit counts as having run nowhere."""
        return self.total - self.executed - self.count(GapKind.BROKEN) - self.count(GapKind.INAPPLICABLE)

    @property
    def total(self) -> int:
        return self.executed + sum(len(gap.tests) for gap in self.gaps)

    def count(self, kind: GapKind) -> int:
        return sum(len(gap.tests) for gap in self.gaps if gap.kind is kind)


@dataclass(frozen=True)
class Coverage:
    run: Run
    suites: list[SuiteCoverage]
    not_full: list[Job]
    """Narrowed or incomplete jobs: their environments may execute more than is shown."""
