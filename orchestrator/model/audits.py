"""A run's audit as it is read: findings with waivers applied, and what they were compared with."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from orchestrator.model.baselines import Acceptance
from orchestrator.model.findings import Finding, RunRef
from orchestrator.model.known_failures import KnownFailureUse
from orchestrator.model.records import Job, Run


class WaiverStatus(StrEnum):
    USED = "used"
    UNUSED = "unused"
    EXPIRED = "expired"


@dataclass(frozen=True)
class WaiverUse:
    number: int
    """Its place in waivers.toml, from 1."""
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

    @property
    def known(self) -> list[tuple[Job, KnownFailureUse]]:
        return [(audited.job, use) for audited in self.jobs for use in audited.known]
