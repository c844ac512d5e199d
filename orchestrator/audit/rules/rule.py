"""What a rule declares, what it is given, and what it gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from orchestrator.audit.context import Subject
from orchestrator.model.baselines import NO_PAST, FlatFacts, Kept, Past, Pasts
from orchestrator.model.findings import Finding, Handled, RunRef, Severity
from orchestrator.model.records import Job
from orchestrator.model.results import Outcome, Result

ABSENT = "not collected"
DESELECTED = "deselected"
SKIPS = "new-skip"
"""The topic of the rules about skips. Keys are made from it, so it can't change."""

Details = TypeVar("Details", bound=Mapping[str, Any])
NoDetails = Mapping[str, Any]


@dataclass(frozen=True)
class Case:
    subject: Subject
    pasts: Pasts = field(default_factory=dict)
    moves: dict[str, str] = field(default_factory=dict)
    siblings: Sequence[Subject] = ()
    """The run's other jobs of the same suite."""
    has_history: bool = False
    """An earlier job is there to compare with, so a test without a past is new."""
    facts_at: Callable[[RunRef], FlatFacts] = lambda _: {}
    """Of this suite and environment in an earlier run; empty where they are no longer known."""

    @cached_property
    def results(self) -> dict[str, Result]:
        """Known tests that a collector hides are here under their own ids."""
        return self.subject.unfolded(test for test, past in self.pasts.items() if not past.gone)

    def having(self, *outcomes: Outcome) -> Iterator[tuple[Result, Past]]:
        for test, result in self.results.items():
            if result.outcome in outcomes:
                yield result, self.pasts.get(test, NO_PAST)


class Flag(NamedTuple):
    """One test under one rule."""

    test: str
    severity: Severity
    reason: Result | str
    """The result whose reason counts, or the rule's own words."""
    baseline: RunRef | None = None
    details: Mapping[str, Any] = {}
    location: str | None = None
    """With `handled`, the evidence that a result would give, for a reason in the rule's own words."""
    handled: Sequence[Handled] = ()


class Rule(Generic[Details]):
    """All that the farm knows of a rule. `Details` is the TypedDict of the evidence that is its own."""

    name: ClassVar[str]
    baseline: ClassVar[str | None] = None
    """The name of the baseline that it compares with. Accepting a finding resets that one and no other."""
    topic: ClassVar[str | None] = None
    """Findings without a reason fold into one problem with those of other rules on the same topic."""
    about_jobs: ClassVar[bool] = False
    """It has `job_findings` in place of `flags`, and no waiver can name it."""
    about_failures: ClassVar[bool] = False
    """Its reasons are failures' messages. Known failures apply to it, and its waivers also cover old failures."""
    about_uncollected: ClassVar[bool] = False
    """Its tests have no results, so a history knows them only while they are flagged."""
    stays_open: ClassVar[bool] = True
    """False for a notice of one run, which the next run needn't remember."""
    across_environments: ClassVar[bool] = False
    """It needs the run's other jobs, so a narrowed job in one environment adds nothing to what a full run said."""
    bars_recovery: ClassVar[bool] = False
    """A sweep doesn't call its tests recovered, even where the finding isn't high."""
    explained: ClassVar[bool] = False
    """After a run, the farm traces one test of each of its high findings."""
    tally: ClassVar[str | None] = None
    """Where most suites have dozens of its findings, reports only count the tests, with these words."""

    def flags(self, case: Case) -> Iterator[Flag]:
        return iter(())

    def job_findings(self, job: Job, unfinished: tuple[str, ...], previous: Job | None) -> Iterator[Finding]:
        """Of a job that isn't complete, given its tests without an outcome and the job before it on its branch."""
        return iter(())

    def headline(self, finding: Finding) -> str:
        """The summary without the reason."""
        raise NotImplementedError

    def details(self, finding: Finding) -> Details:
        return cast(Details, finding.evidence.details)

    def merged(self, latest: Details, every: Sequence[Details]) -> Details:
        """A finding's details from those of its flags. `latest` is of the test that changed last."""
        return latest

    def reset(self, past: Past, run: RunRef) -> Past:
        """A test's past once its finding was accepted on that run."""
        return past

    def taken_back(self, main: Past, accepted: RunRef) -> bool:
        """Whether main has undone a change that was accepted there, so that a branch has to accept it anew."""
        return bool(main.passed and main.passed > accepted)

    def outlasts(self, result: Result, subject: Subject) -> bool:
        """Whether a test's earlier flag stands although this job didn't raise it."""
        return False

    def deleted(self, finding: Finding) -> Sequence[str]:
        """The tests that the finding reports as deleted. It is their last."""
        return ()

    def former_ids(self, finding: Finding) -> Mapping[str, str]:
        """The old id of each test that the finding reports under a new one."""
        return {}

    def homes(self, finding: Finding) -> Sequence[str]:
        """Where its tests' code is now, if not where their ids say."""
        return ()

    def remarks(self, finding: Finding) -> Iterator[tuple[str, str]]:
        """Its details for a reader, as pairs of a label and users' text."""
        return iter(())

    def refutation(self, finding: Finding) -> str | None:
        """The fact that disproves the finding's reason."""
        return None


class OutcomeRule(Rule[Details]):
    """Compares with the runs in which the test last passed, failed and ran, which all such rules share."""

    baseline = "outcome"

    def reset(self, past: Past, run: RunRef) -> Past:
        return past._replace(passed=None, failed=None, ran=None, settled=True)


class KeepingRule(Rule[Details]):
    """Keeps a baseline of its own, in `Past.kept`, which neither a pass nor another rule's acceptance moves."""

    baseline: ClassVar[str]

    def remember(self, kept: Kept | None, result: Result, subject: Subject) -> Kept | None:
        """The baseline after this result. To keep a finding open, return `kept`."""
        raise NotImplementedError

    def inherits(self, own: Past) -> bool:
        """Whether main's baseline stands in on a branch that has this past, and no such baseline."""
        return True

    def reset(self, past: Past, run: RunRef) -> Past:
        return past._replace(kept=past.kept | {self.baseline: Kept(run)})

    def taken_back(self, main: Past, accepted: RunRef) -> bool:
        return False


def tests_phrase(finding: Finding, singular: str, plural: str) -> str:
    """`1 test is`, `2 tests are`."""
    count = len(finding.tests)
    return f"1 test {singular}" if count == 1 else f"{count:,} tests {plural}"


def baseline_title(finding: Finding) -> str:
    run = finding.evidence.baseline_run
    title = run.title if run else "an earlier run"
    return f"{title} or before" if finding.evidence.oldest_baseline_run else title
