"""Decides what an attempt's end means for its job."""

from dataclasses import dataclass

from orchestrator.backends.protocol import Phase, State
from orchestrator.environments.proof import broken_promises
from orchestrator.ingest.journal import Journal
from orchestrator.model.job import JobSpec, Status


@dataclass(frozen=True)
class Ending:
    status: Status
    """`queued` where the tests without an outcome get another attempt."""
    detail: str


def ending_of(spec: JobSpec, journal: Journal, state: State, *, may_retry: bool, stop: Ending | None = None) -> Ending:
    """`stop` is what the job becomes if it was cut short because the farm stopped it."""
    if journal.interrupted and stop:
        return stop
    if journal.interrupted and state.phase is Phase.LOST and may_retry:
        return Ending(Status.QUEUED, state.detail or "The attempt was lost")
    # An attempt that ended before its probe has no facts to be held to.
    unproven = broken_promises(spec, journal.facts) if journal.facts or not journal.account.problems else []
    problems = [*unproven, *journal.account.problems]
    if not problems:
        return Ending(Status.COMPLETE, "")
    return Ending(Status.INCOMPLETE, "; ".join(filter(None, [state.detail, *problems])))
