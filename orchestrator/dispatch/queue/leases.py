"""Gives a ready shard its GPUs and its attempt, or a place in the line for them."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta

from orchestrator.dispatch.queue.preparation import store_lock
from orchestrator.dispatch.shards import change_shard
from orchestrator.dispatch.state import HostState, RunState, Ticket
from orchestrator.model.hosts import Host, Wait
from orchestrator.model.job import Lock, Status
from orchestrator.model.records import AttemptRecord, RunKind
from orchestrator.plan.placement import cores_needed, fitting_gpus, free_gpus
from orchestrator.plan.scheduling import spoken_for
from orchestrator.store import attempts, hosts, jobs
from orchestrator.store.database import Connection

# A place lapses unless it is renewed, so that a suspended process can't keep a GPU idle.
PLACE_HOLDS = timedelta(seconds=60)
RENEWED_AFTER = PLACE_HOLDS / 3


class Leaser:
    """For one host. Waiting only reads, apart from joining the line and renewing the place."""

    def __init__(self, run_state: RunState, host_state: HostState) -> None:
        self._run_state, self._database = run_state, run_state.farm.database
        self._host_state, self._name = host_state, host_state.name
        self._renewed: dict[Ticket, datetime] = {}

    @property
    def waiting(self) -> list[Ticket]:
        return list(self._renewed)

    def claim(self, ticket: Ticket, lock: Lock, host: Host, free_cores: int) -> AttemptRecord | None:
        """With a record, the ticket has left the backlog."""
        cores = cores_needed(ticket.spec, host)
        with self._database.read() as connection:
            gpus = self._turn(connection, ticket, host)
        if gpus is None or (cores > free_cores and not host.is_cluster):
            self._run_state.activity[ticket.job.id] = "waiting for a GPU" if gpus is None else "waiting for cores"
            self._hold_place(ticket, host)
            return None
        with self._database.write() as connection:
            gpus = self._turn(connection, ticket, host)
            # Another host may just have started a shard of the job, and so settled its driver.
            if gpus is None or self._host_state.refusal(ticket) or not self._run_state.backlog.take(ticket):
                return None
            job = ticket.job
            if job.spec.shards > 1 and gpus:
                job.driver = job.driver or host.driver
            hosts.leave_line(connection, job.id, ticket.shard)
            self._renewed.pop(ticket, None)
            self._run_state.activity.pop(job.id, None)
            store_lock(connection, job.id, lock)
            if jobs.get_job(connection, job.id).status is Status.QUEUED:
                jobs.update_job(connection, job.id, collected=None)
            change_shard(connection, job.id, ticket.shard, status=Status.RUNNING, detail="")
            return attempts.add_attempt(connection, job.id, job.spec.backend, self._name, gpus, cores, ticket.shard)

    def keep_order(self, tickets: Sequence[Ticket]) -> None:
        """Those in the line go back behind a newcomer for the same device that comes before them in `tickets`."""
        kept, overtaken = [], set()
        for ticket in tickets:
            if ticket not in self._renewed:
                overtaken.add(ticket.spec.environment.device)
            elif ticket.spec.environment.device not in overtaken:
                kept.append(ticket)
        self.keep_only(kept)

    def keep_only(self, tickets: Collection[Ticket]) -> None:
        for ticket in self._renewed.keys() - tickets:
            with self._database.write() as connection:
                hosts.leave_line(connection, ticket.job.id, ticket.shard, self._name)
            del self._renewed[ticket]

    def _turn(self, connection: Connection, ticket: Ticket, host: Host) -> tuple[str, ...] | None:
        if host.is_cluster or not ticket.spec.gpus:
            return ()
        taken = spoken_for(attempts.leased_gpus(connection), hosts.waiting_line(connection), self._wait(ticket, host))
        return free_gpus(ticket.spec, host, taken)

    def _hold_place(self, ticket: Ticket, host: Host) -> None:
        now, renewed = datetime.now(UTC), self._renewed.get(ticket)
        if ticket.spec.gpus and (renewed is None or now > renewed + RENEWED_AFTER):
            with self._database.write() as connection:
                hosts.join_line(connection, self._wait(ticket, host), self._name, now + PLACE_HOLDS)
            self._renewed[ticket] = now

    def _wait(self, ticket: Ticket, host: Host) -> Wait:
        gpus = [gpu.uuid for gpu in fitting_gpus(ticket.spec, host)]
        return Wait(ticket.job.id, self._run_state.run.kind is RunKind.SWEEP, gpus, ticket.spec.gpus, ticket.shard)
