"""What an audit reports: findings with their evidence, and the problems that they fold into."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from orchestrator.model.changes import Attachment, Changes
from orchestrator.model.job import COMMIT_LENGTH, Status
from orchestrator.model.records import Run, run_title

MAX_REASON_RECALLED = 120
MAX_OWNERS_NAMED = 5


class Severity(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    INFO = "info"


class State(StrEnum):
    NEW = "new"
    """At least one of its tests wasn't flagged for this reason the last time."""
    ONGOING = "ongoing"


class RunRef(NamedTuple):
    """Names a run even after it is pruned. Sorts as history does."""

    at: float
    id: int
    label: str | None

    @classmethod
    def of(cls, run: Run) -> "RunRef":
        return cls(run.started_at.timestamp(), run.id, run.label)

    @property
    def title(self) -> str:
        return run_title(self.id, self.label)


@dataclass(frozen=True)
class Difference:
    fact: str
    """`packages.numpy`, `env.CUDA_HOME`, `driver`, `revision`."""
    before: str | None
    """None where it was absent."""
    after: str | None


@dataclass(frozen=True)
class Handled:
    """An exception that the suite's code caught on the way to a skip, or round a check."""

    type: str
    message: str
    file: str | None = None
    line: int | None = None


class CulpritKind(StrEnum):
    COMMIT = "commit"
    PACKAGE = "package"
    VARIABLE = "variable"


@dataclass(frozen=True)
class Culprit:
    """A change that a bisection proved to be the cause."""

    kind: CulpritKind
    good: str | None
    """A commit, a version or a value. None where the package or variable is absent."""
    bad: str | None
    name: str | None = None
    """Of the package or variable."""
    author: str | None = None
    subject: str | None = None

    @property
    def title(self) -> str:
        if self.kind is CulpritKind.COMMIT:
            return f'commit {str(self.bad)[:COMMIT_LENGTH]} "{self.subject}" by {self.author}'
        absent = "unset" if self.kind is CulpritKind.VARIABLE else "absent"
        good, bad = (absent if it is None else it or '""' for it in (self.good, self.bad))
        return f"{self.kind} {self.name} {good} → {bad}"


class CauseKind(StrEnum):
    """The surest first."""

    CULPRIT = "culprit"
    EXCEPTION = "exception"
    CHANGE = "change"
    REASON = "reason"
    """Nothing is known beyond the reason that the findings give."""


@dataclass(frozen=True)
class SharedCause:
    kind: CauseKind
    text: str


@dataclass(frozen=True)
class Evidence:
    """What the audit gathers for every rule, and the details that the rule itself adds."""

    baseline_run: RunRef | None = None
    """The last run before the change."""
    first_run: RunRef | None = None
    """The first run that showed it."""
    differences: tuple[Difference, ...] = ()
    """Between those two runs."""
    oldest_baseline_run: RunRef | None = None
    """Set where some of the tests changed earlier; the rest of the evidence is of the latest change."""
    joined: tuple[str, ...] = ()
    """The tests that are new to a finding that was already open."""
    rerun: str | None = None
    """The command that runs the tests with the baseline's versions of the changed packages."""
    location: str | None = None
    """`file:line` of the skip, the failure, or the branch that went round a check."""
    other_locations: int = 0
    """How many more its tests have. `location` is then the commonest."""
    raised: Handled | None = None
    """The exception that made every one of its tests fail, xfail or skip, where they share its type and place."""
    handled: tuple[Handled, ...] = ()
    """The skip's own cause, what the test's work recorded, and what an explanation of the finding added."""
    culprits: tuple[Culprit, ...] = ()
    """From a bisection. There are several only where changes fail together."""
    bisection: str | None = None
    """What that bisection had to say besides, such as why it found none."""
    changes: Changes | None = None
    """Where the two runs tested different commits."""
    owners: tuple[str, ...] = ()
    """Of its tests' files, by CODEOWNERS."""
    issue: Attachment | None = None
    assignee: Attachment | None = None
    """These four are added on reading."""
    details: dict[str, Any] = field(default_factory=dict)
    """Of the type that the rule declares. In documents they stand beside the fields above."""


_EVIDENCE_FIELDS = frozenset(each.name for each in fields(Evidence))


def _with_details(stored: Any) -> Any:
    """Audits of rules' version 3 and before hold every rule's details beside the common fields."""
    if not isinstance(stored, dict) or "details" in stored:
        return stored
    return stored | {"details": {name: it for name, it in stored.items() if it and name not in _EVIDENCE_FIELDS}}


@dataclass(frozen=True)
class Finding:
    key: str
    """`TOPIC-SUFFIX`. The waived, the known and the open tests of a finding share it."""
    rule: str
    severity: Severity
    state: State
    suite: str
    environment: str
    reason: str
    tests: tuple[str, ...]
    evidence: Annotated[Evidence, BeforeValidator(_with_details)] = field(default_factory=Evidence)
    summary: str = ""
    waiver: int | None = None
    """The number of the waiver that covers it, from 1."""
    known: str | None = None
    """Why its tests fail, where the suite lists them as known failures. Its severity is then info."""
    job_status: Status | None = None
    """Set where the finding is about the job itself."""
    folded_into: str | None = None
    """The key of its problem, where that isn't just the findings on its topic."""
    cause: SharedCause | None = None
    """That of its problem. Both are worked out on reading."""

    @property
    def about_job(self) -> bool:
        """Then it can't be accepted or waived, and its tests only show what the job left undone."""
        return self.job_status is not None

    @property
    def waived(self) -> bool:
        return self.waiver is not None

    @property
    def alarming(self) -> bool:
        return self.severity is Severity.HIGH and not self.waived

    @property
    def topic(self) -> str:
        """The part of its key that the suite's findings with this reason share."""
        return self.key.partition("-")[0]

    @property
    def problem(self) -> str:
        return self.folded_into or self.topic

    @property
    def names(self) -> set[str]:
        """The keys by which a person can mean it."""
        return {self.key, self.topic, self.problem}


@dataclass(frozen=True)
class Problem:
    """The findings that share a cause, across rules, suites and environments."""

    findings: tuple[Finding, ...]
    """The gravest first."""

    @property
    def lead(self) -> Finding:
        """Its severity, suite, reason and summary stand for the problem."""
        return self.findings[0]

    @property
    def key(self) -> str:
        return self.lead.problem

    @property
    def grave(self) -> tuple[Finding, ...]:
        """Those as severe as the lead. They decide the problem's tests, environments and state."""
        return tuple(finding for finding in self.findings if finding.severity is self.lead.severity)

    @property
    def state(self) -> State:
        return State.NEW if any(finding.state is State.NEW for finding in self.grave) else State.ONGOING

    @property
    def cause(self) -> SharedCause:
        return self.lead.cause or SharedCause(CauseKind.REASON, self.lead.reason)

    @property
    def is_mixed(self) -> bool:
        """Its gravest findings give several reasons, so that the lead's doesn't describe it."""
        return len({finding.topic for finding in self.grave}) > 1

    @property
    def suites(self) -> list[str]:
        return list(dict.fromkeys(finding.suite for finding in self.grave))

    @property
    def test_count(self) -> int:
        return len({(finding.suite, test) for finding in self.grave for test in finding.tests})

    @property
    def summary(self) -> str:
        if not self.is_mixed:
            return self.lead.summary
        return f"{self.headline}: {self.cause.text}"

    @property
    def headline(self) -> str:
        """For one that is mixed."""
        return f"{self.test_count:,} tests in {len(self.grave):,} findings share a cause"

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(finding.rule for finding in self.findings))

    @property
    def environments(self) -> list[str]:
        return sorted({finding.environment for finding in self.grave})

    @property
    def tests(self) -> list[str]:
        """Those that have just joined an open finding come first."""
        joined = {test for finding in self.grave for test in finding.evidence.joined}
        every = {test for finding in self.grave for test in finding.tests}
        return sorted(every, key=lambda test: (test not in joined, test))

    @property
    def mended(self) -> str:
        """What to say once it is fixed."""
        if self.lead.about_job:
            return "the job is complete again"
        count, reason = self.test_count, " ".join(self.lead.reason.split())[:MAX_REASON_RECALLED]
        was = f"{self.lead.rule}: {reason}" if reason else self.lead.rule
        was = self.cause.text if self.is_mixed else was
        return f"{count:,} {'test passes' if count == 1 else 'tests pass'} (was {was})"

    @property
    def changes(self) -> Changes | None:
        return next((it.evidence.changes for it in self.grave if it.evidence.changes), None)

    @property
    def owners(self) -> list[str]:
        return list(dict.fromkeys(owner for finding in self.grave for owner in finding.evidence.owners))

    @property
    def issues(self) -> list[str]:
        return list(dict.fromkeys(it.evidence.issue.value for it in self.findings if it.evidence.issue))

    @property
    def assignees(self) -> list[str]:
        return list(dict.fromkeys(it.evidence.assignee.value for it in self.findings if it.evidence.assignee))

    @property
    def bisected(self) -> Evidence:
        """That of a finding whose cause was searched for, if any was."""
        every = (finding.evidence for finding in self.findings)
        return max(every, key=lambda evidence: (bool(evidence.culprits), bool(evidence.bisection)))

    @property
    def pointers(self) -> list[tuple[str, str]]:
        """Where to look and whom to ask, as labels and users' text. A culprit makes the list of commits needless."""
        searched = self.bisected
        named = {
            "culprit": " with ".join(culprit.title for culprit in searched.culprits),
            "bisected": searched.bisection or "",
            "commits": self.changes.summary if self.changes and not searched.culprits else "",
            "owners": " ".join(self.owners[:MAX_OWNERS_NAMED]),
            "assignee": ", ".join(self.assignees),
            "issue": " ".join(self.issues),
        }
        return [(label, text) for label, text in named.items() if text]

    @property
    def handled(self) -> list[Handled]:
        return list(dict.fromkeys(handled for finding in self.findings for handled in finding.evidence.handled))
