"""What the threads that work on one run share."""

import threading
from dataclasses import dataclass, field

from orchestrator.dispatch.backlog import Backlog, Ticket
from orchestrator.dispatch.context import Farm
from orchestrator.dispatch.ending import Ending
from orchestrator.model.job import Status
from orchestrator.store import attempts, jobs
from orchestrator.store.database import Connection


@dataclass
class Shift:
    farm: Farm
    run_id: int
    backlog: Backlog
    activity: dict[int, str] = field(default_factory=dict)
    """What each queued job is waiting for, by id."""
    stop: Ending | None = None
    """Once set, hosts stop their attempts and unfinished jobs end this way."""
    over: threading.Event = field(default_factory=threading.Event)
    changed: threading.Event = field(default_factory=threading.Event)
    """Wakes the dispatcher when a job may have ended."""

    def give_up(self, ticket: Ticket, why: str) -> None:
        with self.farm.database.write() as connection:
            end_unstarted(connection, ticket.job_id, Ending(Status.INCOMPLETE, why))
        self.changed.set()


def end_unstarted(connection: Connection, job_id: int, ending: Ending) -> None:
    """Ends a queued job. One that was never attempted is `not-run`, not `incomplete`."""
    untouched = ending.status is Status.INCOMPLETE and not attempts.attempts_of(connection, job_id)
    jobs.update_job(connection, job_id, status=Status.NOT_RUN if untouched else ending.status, detail=ending.detail)
