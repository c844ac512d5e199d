"""Gives a ready shard its GPUs and its attempt, or a place in the line for them."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta

from orchestrator.dispatch.queue.preparation import store_lock
from orchestrator.dispatch.shards import change_shard
from orchestrator.dispatch.state import HostState, RunState, Ticket
from orchestrator.model.hosts import Host, Wait
from orchestrator.model.job import JobSpec, Lock, Status
from orchestrator.model.records import AttemptRecord, RunKind
from orchestrator.plan.load import Hold, Load, wait_of
from orchestrator.plan.placement import free_gpus, share_of
from orchestrator.store import attempts, hosts, jobs
from orchestrator.store.database import Connection

# A place lapses unless it is renewed, so that a suspended process can't keep a GPU idle.
PLACE_HOLDS = timedelta(seconds=60)
RENEWED_AFTER = PLACE_HOLDS / 3


def load_of(connection: Connection, host: Host, own_cores: int) -> Load:
    occupants = [] if host.is_cluster else attempts.occupants(connection, host.name)
    return Load(tuple(Hold.of(attempt, host) for attempt in occupants), own_cores)


class Leaser:
    """For one host. Waiting only reads, apart from joining the line and renewing the place."""

    def __init__(self, run_state: RunState, host_state: HostState) -> None:
        self._run_state, self._database = run_state, run_state.farm.database
        self._host_state, self._name = host_state, host_state.name
        self._renewed: dict[Ticket, datetime] = {}

    @property
    def waiting(self) -> list[Ticket]:
        return list(self._renewed)

    def claim(self, ticket: Ticket, lock: Lock, host: Host, own_cores: int) -> AttemptRecord | None:
        """With a record, the ticket has left the backlog."""
        with self._database.read() as connection:
            turn = self._turn(connection, ticket, host, own_cores)
        if isinstance(turn, str):
            self._run_state.activity[ticket.job.id] = f"waiting for {turn}"
            self._hold_place(ticket, host)
            return None
        with self._database.write() as connection:
            hold = self._turn(connection, ticket, host, own_cores)
            # Another host may just have started a shard of the job, and so settled its driver.
            if isinstance(hold, str) or self._host_state.refusal(ticket) or not self._run_state.backlog.take(ticket):
                return None
            job = ticket.job
            if job.spec.shards > 1 and hold.gpus:
                job.driver = job.driver or host.driver
            hosts.leave_line(connection, job.id, ticket.shard)
            self._renewed.pop(ticket, None)
            self._run_state.activity.pop(job.id, None)
            store_lock(connection, job.id, lock)
            if jobs.get_job(connection, job.id).status is Status.QUEUED:
                jobs.update_job(connection, job.id, collected=None)
            change_shard(connection, job.id, ticket.shard, status=Status.RUNNING, detail="")
            place = job.spec.backend, self._name
            return attempts.add_attempt(connection, job.id, *place, hold.gpus, hold.cores, ticket.shard, hold.share)

    def keep_order(self, tickets: Sequence[Ticket], host: Host) -> None:
        """Those in the line go back behind a newcomer for the same device that comes before them in `tickets`.

        So do all that share behind one that shares, since they vie for the same cores.
        """
        kept: list[Ticket] = []
        newcomers: list[Ticket] = []
        for ticket in tickets:
            if ticket not in self._renewed or any(_are_rivals(ticket.spec, it.spec, host) for it in newcomers):
                newcomers.append(ticket)
            else:
                kept.append(ticket)
        self.keep_only(kept)

    def keep_only(self, tickets: Collection[Ticket]) -> None:
        for ticket in self._renewed.keys() - tickets:
            with self._database.write() as connection:
                hosts.leave_line(connection, ticket.job.id, ticket.shard, self._name)
            del self._renewed[ticket]

    def _turn(self, connection: Connection, ticket: Ticket, host: Host, own_cores: int) -> Hold | str:
        """What it may take now, or else what it waits for."""
        line, own = [] if host.is_cluster else hosts.waiting_line(connection), self._wait(ticket, host)
        present = load_of(connection, host, own_cores)
        load = present.behind(line, own, host)
        if not (hold := load.place(ticket.spec, host)):
            return "a GPU" if len(load.open_gpus(own.gpus, own.share)) < own.count else "cores"
        if load.joins(hold) and (other := self._idle_host(ticket, present, line)):
            return f"host {other}, where it needn't share"
        return hold

    def _idle_host(self, ticket: Ticket, load: Load, line: Sequence[Wait]) -> str | None:
        """Another host on which the job would have its GPUs to itself, or that is still being reached."""
        for other in self._run_state.hosts_for(ticket):
            if other is self._host_state or not other.is_trusted_with(ticket):
                continue
            if not (survey := other.survey):
                return other.name
            if free_gpus(ticket.spec, survey, load.behind(line, self._wait(ticket, survey), survey).gpus):
                return other.name
        return None

    def _hold_place(self, ticket: Ticket, host: Host) -> None:
        now, renewed = datetime.now(UTC), self._renewed.get(ticket)
        if renewed is None or now > renewed + RENEWED_AFTER:
            with self._database.write() as connection:
                hosts.join_line(connection, self._wait(ticket, host), now + PLACE_HOLDS)
            self._renewed[ticket] = now

    def _wait(self, ticket: Ticket, host: Host) -> Wait:
        sweep = self._run_state.run.kind is RunKind.SWEEP
        return wait_of(ticket.job.id, ticket.spec, host, ticket.shard, sweep=sweep)


def _are_rivals(one: JobSpec, other: JobSpec, host: Host) -> bool:
    return one.environment.device == other.environment.device or bool(share_of(one, host) and share_of(other, host))
