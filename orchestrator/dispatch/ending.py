"""Decides what an attempt's end means for its job and for its host."""

from dataclasses import dataclass

from orchestrator.backends.protocol import Phase, State
from orchestrator.environments.proof import broken_promises
from orchestrator.ingest.journal import Journal
from orchestrator.model.job import JobSpec, Status

MAX_ATTEMPTS = 3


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


def host_fault(spec: JobSpec, journal: Journal, state: State) -> str | None:
    """What counts against the host. Whatever the tests did never does."""
    if journal.interrupted and state.phase is Phase.LOST:
        return f"an attempt was lost: {state.detail}"
    if "gpus" in journal.facts and len(journal.facts["gpus"]) < spec.gpus and not journal.facts.get("simulator"):
        return "a job didn't see the GPUs that it was given"
    return None
