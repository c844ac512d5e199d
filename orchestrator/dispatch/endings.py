"""What a shard becomes when its attempt ends or its run is stopped, and whether the host is to blame."""

from dataclasses import dataclass

from orchestrator.backends.protocol import Phase, State
from orchestrator.dispatch.shards import change_shard
from orchestrator.environments.toolkit.verification import broken_promises
from orchestrator.ingest.journal import Journal
from orchestrator.model.job import JobSpec, Status
from orchestrator.model.records import Run, RunKind
from orchestrator.store import attempts, hosts
from orchestrator.store.database import Connection


@dataclass(frozen=True)
class Ending:
    status: Status
    """`queued` where the tests without an outcome get another attempt."""
    detail: str
    resumable: bool = False
    """The run was stopped from outside, so the job's detail also says how to resume it."""

    def for_run(self, run: Run) -> "Ending":
        if not self.resumable or run.kind is RunKind.SCRATCH:
            return self
        return Ending(self.status, f"{self.detail}; `farm resume {run.id}` runs the rest")


CANCELLED = Ending(Status.CANCELLED, "Cancelled")


def stopped(cause: str, status: Status = Status.INCOMPLETE) -> Ending:
    return Ending(status, cause, resumable=True)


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


def end_unstarted(connection: Connection, job_id: int, shard: int, ending: Ending) -> None:
    """Ends a queued shard. One that was never attempted is `not-run`, not `incomplete`."""
    was_attempted = any(record.shard == shard for record in attempts.attempts_of(connection, job_id))
    status = Status.NOT_RUN if ending.status is Status.INCOMPLETE and not was_attempted else ending.status
    change_shard(connection, job_id, shard, status=status, detail=ending.detail)
    hosts.leave_line(connection, job_id, shard)
